"""The commands that curate queries and grow a taxonomy, with travel as the default domain."""
