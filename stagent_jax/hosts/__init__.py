"""The thread that launches device programs, and how several hosts keep in step."""

from stagent_jax.hosts.exchange import gather
from stagent_jax.hosts.thread import merge, on_device, share, use_lane, wait_for_news

__all__ = ["gather", "merge", "on_device", "share", "use_lane", "wait_for_news"]
