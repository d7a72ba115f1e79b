"""Reading users' files (start at `records.py`), atomic writes, and content digests.

It never imports JAX, so a tool server can share it.
"""
