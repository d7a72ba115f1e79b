"""What the commands share: their flags, and the settings of the process."""
