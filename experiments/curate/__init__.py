"""Query curation: the command, its config and its report, and the command that grows a taxonomy."""
