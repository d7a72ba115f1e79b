"""Curation's benchmarks, each a command: `lexical`, `intents` and `coverage`."""
