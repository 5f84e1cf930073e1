"""The few kinds of error that reach a user. Each transport maps them once.

A message says what happened and what to do next.
"""


class McbmError(Exception):
    """A failure that the user can act on, shown without a traceback."""


class InputError(McbmError):
    """Data, a model or a setting cannot be used as given."""


class NotFoundError(McbmError):
    """A named file, run, model or concept does not exist."""


class TooLargeError(InputError):
    """An input is past a stated limit."""


class UnavailableError(McbmError):
    """Something that the work depends on, such as a model hub or the store, cannot be reached or written."""


class BusyError(McbmError):
    """A server has as much work as it can take. The same request may succeed shortly."""


class UnauthenticatedError(McbmError):
    """A request lacks the server's API key."""


class ForbiddenError(McbmError):
    """A server does not do this for anyone, as it was started."""


class BudgetError(McbmError):
    """The run has reached its spending cap. A higher one continues it."""
