"""What the commands share. A training command goes through these in order:

`cli` reads the command line, `services` connects to the tools and the endpoints, `prepare` reads and checks
the model and the `datasets`, and `run` logs, evaluates and saves around the command's own loop.
"""
