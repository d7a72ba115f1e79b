"""Train a tool-using agent with reinforcement learning in JAX."""
