"""The two ways in which a user of this package can be wrong."""


class RefusalError(Exception):
    """A tool call that cannot be answered. The agent reads the message, so keep it short."""


class DataError(Exception):
    """A data file that cannot be used. The message names the file and the cause."""
