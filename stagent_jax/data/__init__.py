"""Reads queries and conversations from files as people save them."""

from stagent_jax.data.conversations import read_conversations
from stagent_jax.data.queries import read_queries

__all__ = ["read_conversations", "read_queries"]
