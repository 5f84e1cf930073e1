"""How many calls a process has in flight. It starts slowly, and gives way to rate limits."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_START, _FLOOR = 16, 4


class Gate:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._limit, self._busy, self._paused_until, self._was_throttled = float(_START), 0, 0.0, False
        self._failures: dict[str, int] = {}

    @contextmanager
    def slot(self, most: int, check: Callable[[], None]) -> Iterator[None]:
        """Wait for a turn. `check` raises if the call is no longer wanted."""
        with self._changed:
            while (pause := self._paused_until - time.monotonic()) > 0 or self._busy >= min(most, int(self._limit)):
                self._changed.wait(min(pause, 0.5) if pause > 0 else 0.5)
                check()
            self._busy += 1
        try:
            yield
        finally:
            with self._changed:
                self._busy -= 1
                self._changed.notify(2)

    def throttled(self, seconds: float) -> None:
        with self._changed:
            now = time.monotonic()
            if now >= self._paused_until:  # calls that were refused together halve the limit once
                self._limit = max(1, min(self._limit, self._busy) / 2)
            self._paused_until, self._was_throttled = max(self._paused_until, now + seconds), True

    def answered(self, wave: str, *, usable: bool) -> int:
        """Returns how many of the wave's replies in a row were of no use."""
        with self._changed:
            if usable:
                self._limit = min(512, self._limit + (1 / self._limit if self._was_throttled else 1))
                self._failures.pop(wave, None)
                self._changed.notify()
                return 0
            self._limit = min(self._limit, max(_FLOOR, self._busy - 1))
            self._failures[wave] = self._failures.get(wave, 0) + 1
            return self._failures[wave]
