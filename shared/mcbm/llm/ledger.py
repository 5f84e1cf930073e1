"""The record of what a run has spent, kept in the store so that it outlives any process.

Work is dispatched in *waves*. The run's process stores a reservation for each wave, and gives each task a share of it.
A worker stores a call's worst case before it sends the call, and replaces that with the bill afterwards. Until a wave
is closed, all of its reservation may still be spent. A worker stores a charge and *then* checks that the wave is open,
while the run closes a wave and *then* reads its charges, so no call can slip between the two.
"""

import uuid
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from math import fsum
from typing import Self

from pydantic import BaseModel

from mcbm.errors import McbmError
from mcbm.llm.settings import Prices
from mcbm.llm.usage import Tokens
from mcbm.store import Blobs


class Charge(BaseModel, frozen=True):
    billed: Tokens = Tokens()  # as the server reported
    unconfirmed: Tokens = Tokens()  # the worst case of calls whose bill never came
    pending: int = 0  # calls that are in flight, or were when their process died

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in self})

    def cost(self, prices: Prices) -> float:
        return (self.billed + self.unconfirmed).cost(prices)


class Reservation(BaseModel, frozen=True):
    amount: float | None  # US dollars; None without a budget
    prices: Prices | None


class Wave:
    def __init__(self, blobs: Blobs, name: str) -> None:
        self._blobs, self.name = blobs, name
        self._account, _, self._id = name.partition("/")

    def path(self, kind: str) -> str:
        return f"llm/accounts/{self._account}/{kind}/{self._id}"

    def close(self, reason: str) -> None:
        """Stop every worker before its next call. The first reason stands."""
        if not self._blobs.has(self.path("closed")):
            self._blobs.put(self.path("closed"), reason.encode())

    def closed(self) -> str | None:
        reason = self._blobs.get(self.path("closed"))
        return None if reason is None else reason.decode()

    def charges(self) -> Charge:
        if (stored := self._blobs.get(self.path("settled"))) is not None:
            return Charge.model_validate_json(stored)
        return _total(self._blobs, self._blobs.names(self.path("charges")))

    def prices(self) -> Prices | None:
        return Reservation.model_validate_json(self._blobs.get(self.path("reserved")) or b"").prices

    def settle(self) -> Charge:
        """Close the wave, and add up its charges."""
        if self._blobs.has(self.path("settled")):
            return self.charges()
        self.close("Another process has taken over this run. Let one `mcbm fit` at a time work on it.")
        if not (total := self.charges()).pending:
            self._blobs.put(self.path("settled"), total.model_dump_json().encode())
        return total


class Allowance:
    """One task's part of a wave. If the task is performed again, the later performance takes the share over."""

    def __init__(self, blobs: Blobs, wave: Wave, index: int) -> None:
        self._blobs, self._wave, self._id = blobs, wave, uuid.uuid4().hex.encode()
        self._holder, self._folder = f"{wave.path('holders')}/{index}", f"{wave.path('charges')}/{index}"
        blobs.put(self._holder, self._id)
        self.earlier = _total(blobs, blobs.names(self._folder))

    def claim(self, worst: Tokens) -> str | None:
        """Record a call that is about to be sent. Returns the charge's name, or None if it may not be sent."""
        name = f"{self._folder}/{uuid.uuid4().hex}.json"
        self.record(name, Charge(unconfirmed=worst, pending=1))
        if self._wave.closed() is None and self._blobs.get(self._holder) == self._id:
            return name
        self.record(name, Charge())
        return None

    def record(self, name: str, charge: Charge) -> None:
        self._blobs.put(name, charge.model_dump_json(exclude_defaults=True).encode())


class Account:
    """All the waves of one run, through all its restarts. Only the run's own process holds this."""

    def __init__(self, blobs: Blobs, name: str, prices: Prices | None) -> None:
        self._blobs, self._name, self._prices = blobs, name, prices
        self._waves: dict[str, tuple[Charge, Prices | None]] = {}

    def settle(self) -> None:
        """Close every wave so far, a killed process's included, and count it."""
        for wave in self._uncounted():
            self._waves[wave.name] = wave.settle(), wave.prices() or self._prices

    def peek(self) -> float:
        """What has been spent so far, without disturbing a process that may be at work."""
        priced = ((wave, wave.prices() or self._prices) for wave in self._uncounted())
        return self.cost() + sum(wave.charges().cost(prices) for wave, prices in priced if prices)

    def reserve(self, amount: float | None) -> Wave:
        """Open a wave. Call `settle` first, to learn how much is left."""
        wave = Wave(self._blobs, f"{self._name}/{uuid.uuid4().hex}")
        reservation = Reservation(amount=amount, prices=self._prices)
        self._blobs.put(wave.path("reserved"), reservation.model_dump_json().encode())
        if len(self._uncounted()) > 1:
            raise McbmError("Another process is working on this run. Let one `mcbm fit` at a time work on it.")
        return wave

    @property
    def total(self) -> Charge:
        return sum((charge for charge, _ in self._waves.values()), Charge())

    def cost(self, *, unconfirmed: bool = True) -> float:
        """Each wave at the prices that it was sent under, or at today's if it had none."""
        priced = [(charge, prices) for charge, prices in self._waves.values() if prices is not None]
        # Exactly, or the waves' order would show in the last digit, and a repeated fit would pass for a new one.
        return fsum(charge.cost(prices) if unconfirmed else charge.billed.cost(prices) for charge, prices in priced)

    def _uncounted(self) -> list[Wave]:
        names = self._blobs.names(f"llm/accounts/{self._name}/reserved")
        waves = (Wave(self._blobs, f"{self._name}/{name.rpartition('/')[2]}") for name in names)
        return [wave for wave in waves if wave.name not in self._waves]


def _total(blobs: Blobs, names: Iterable[str]) -> Charge:
    with ThreadPoolExecutor(8) as pool:  # a wave has a file for each call, and S3 takes milliseconds over each
        return sum((Charge.model_validate_json(data or b"") for data in pool.map(blobs.get, names)), Charge())
