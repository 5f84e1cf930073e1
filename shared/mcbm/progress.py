"""How long work reports on itself. Only the command line turns these reports into text."""

import logging
from typing import Protocol


class Cancelled(BaseException):
    """Raised by `Progress.update` once the work is no longer wanted. Like Ctrl-C, it passes `except Exception`."""


class Progress(Protocol):
    def update(self, activity: str, done: int, total: int) -> None:
        """Report that `done` of the `total` steps of an activity, such as "Reading images", are complete."""

    def note(self, message: str) -> None:
        """Report something that the user should know, such as a skipped file."""


class Silent:
    """Progress that nobody watches."""

    def update(self, activity: str, done: int, total: int) -> None:
        pass

    def note(self, message: str) -> None:
        pass


class Logged:
    """Progress through the `mcbm` logger: notes as warnings, and finished activities as information."""

    def update(self, activity: str, done: int, total: int) -> None:
        if done == total:
            logging.getLogger("mcbm").info("%s: done", activity)

    def note(self, message: str) -> None:
        logging.getLogger("mcbm").warning("%s", message)
