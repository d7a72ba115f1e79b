"""A service's failures. A plain `RefusalError`, such as "no route", is an answer; these are not."""

from tools_env.errors import RefusalError


class ServiceError(RefusalError):
    """The same call might succeed another time, so this is never recorded."""


class TransientError(ServiceError):
    """A failure that is worth a retry within the call."""
