"""The terminal chat: its command, and the conversation that it prints."""
