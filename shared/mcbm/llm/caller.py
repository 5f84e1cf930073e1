"""A paid task's calls: replayed from the store where possible, and otherwise bought within its allowance."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, lru_cache, wraps
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from mcbm.context import Context
from mcbm.errors import InputError, McbmError
from mcbm.llm.endpoint import Endpoint
from mcbm.llm.gate import Gate
from mcbm.llm.ledger import Allowance, Charge, Wave
from mcbm.llm.requests import Chat, Embedding, Picture, Reply, data_url, fingerprint, reply_name
from mcbm.llm.responses import ANSWERED, Transient, Unusable, bill
from mcbm.llm.tasks import P, PaidTask
from mcbm.llm.usage import Tokens, unusable_advice

if TYPE_CHECKING:
    from mcbm.llm.client import Client

T = TypeVar("T")
V = TypeVar("V")

_RETRIES = 6
_LONGEST_THROTTLE = 900  # seconds that one call may spend waiting out rate limits
_FAILURES_IN_A_ROW = 30
_connecting = threading.Lock()


class Parsed(NamedTuple, Generic[V]):
    value: V | None
    outcome: str
    replies: list[str]  # their names in the store


class _Stopped(Exception):
    """No more may be bought in this wave."""

    def __init__(self, needs: Tokens) -> None:
        self.needs = needs


class Caller:
    def __init__(self, task: PaidTask[Any], context: Context) -> None:
        endpoint, terms = context.llm, task.terms
        if endpoint is None or endpoint.url != task.llm.url:
            raise InputError(
                f"This worker may not send images to {task.llm.url}. Its operator chooses the endpoint with "
                "MCBM_LLM_URL."
            )
        if terms is None or (terms.allowance is not None and terms.prices is None):
            raise InputError("A paid task needs its terms: an allowance and the prices to count it by.")
        self._task, self._terms, self._context, self._blobs = task, terms, context, context.store.blobs
        with _connecting:
            self._client, self._gate = _connection(endpoint)
        self._most = min(terms.concurrency, endpoint.concurrency or terms.concurrency)
        self.wave = Wave(self._blobs, terms.reservation)
        self._allowance = Allowance(self._blobs, self.wave, terms.share)
        self._money, self._stop = threading.Condition(), threading.Event()
        self._committed, self._in_flight = self._allowance.earlier, 0
        self._read: list[str] = []

    def each(self, work: Callable[[T], V], items: Sequence[T]) -> list[V]:
        """`work` on all `items` at once. If any fails, calls in flight are still awaited, as they are paid for."""

        def guarded(item: T) -> V:
            try:
                self._check()
                return work(item)
            except BaseException as error:
                if isinstance(error, McbmError):
                    self.wave.close(str(error))  # at once, and for every worker
                self._stop.set()
                raise

        with ThreadPoolExecutor(self._most) as pool:
            futures = [pool.submit(guarded, item) for item in items]
            try:
                while waiting := wait(futures, timeout=0.5).not_done:
                    self._context.progress.update(self._task.activity, len(futures) - len(waiting), len(futures))
                    if self.wave.closed() is not None:
                        self._stop.set()
            except BaseException:
                self._stop.set()
                raise
        if errors := [error for future in futures if (error := future.exception())]:
            raise max(errors, key=lambda error: error.needs.calls if isinstance(error, _Stopped) else 2)
        return [future.result() for future in futures]

    def ask(self, request: Chat | Embedding, parse: Callable[[str], V]) -> Parsed[V]:
        """`parse` reads a response, or raises `Unusable` to have the question put again."""
        replies, outcome = [], ""
        for attempt in range(self._task.llm.attempts):
            replies.append(name := reply_name(request, self._task.llm, attempt))
            stored = self._blobs.get(name)
            response = Reply.model_validate_json(stored).response if stored else self._buy(request, name, parse)
            self._read.append(name)
            try:
                return Parsed(parse(response), ANSWERED, replies)
            except Unusable as fault:
                outcome = fault.outcome
        return Parsed(None, outcome, replies)

    def forget(self) -> None:
        """Have every question so far asked anew the next time. What they cost stays in the ledger."""
        for name in self._read:
            self._blobs.delete(name)

    def _buy(self, request: Chat | Embedding, name: str, parse: Callable[[str], object]) -> str:
        failures, throttles, deadline = 0, 0, None
        while True:
            with self._gate.slot(self._most, self._check):
                try:
                    response = self._send(request, name)
                    self._track_usable(response, parse)
                    return response
                except Transient as fault:
                    failures, throttles = failures + (not fault.throttled), throttles + fault.throttled
                    backoff = min(30, 2 ** min(failures + throttles, 8) / 8) * random.uniform(1, 1.5)
                    pause = max(0.05, fault.wait or backoff)
                    deadline = deadline or time.monotonic() + _LONGEST_THROTTLE
                    if failures > _RETRIES or time.monotonic() + pause > deadline:
                        raise McbmError(
                            f"{self._task.llm.url} keeps failing ({fault}). Check the server, its rate limit or quota, "
                            "and llm.timeout, then run the same command again: every reply so far is kept."
                        ) from None
                    if fault.throttled:
                        self._gate.throttled(pause)
            self._stop.wait(pause)

    def _send(self, request: Chat | Embedding, name: str) -> str:
        llm = self._task.llm
        worst = request.worst_case(llm, self._terms.image_tokens)
        draw: Callable[[Picture], bytes] = cache(lambda picture: picture.draw())
        self._commit(worst)
        claim, charge = None, Charge()
        try:
            body = request.body(llm, lambda picture: data_url(draw(picture)))
            if self._stop.is_set() or (claim := self._allowance.claim(worst)) is None:
                raise _Stopped(Tokens())
            charge = Charge(unconfirmed=worst)
            try:
                response = self._client.post(request.path, body, self._terms.timeout)
            except (Transient, McbmError) as fault:
                charge = charge if isinstance(fault, Transient) and fault.maybe_billed else Charge()
                raise
            reply = Reply(request=request.body(llm, lambda picture: fingerprint(draw(picture))), response=response)
            self._blobs.put(name, reply.model_dump_json().encode())
            if billed := bill(response, embedding=isinstance(request, Embedding)):
                charge = Charge(billed=billed)
        finally:
            self._release(worst, charge)
            if claim is not None:
                self._allowance.record(claim, charge)
        prices = self._terms.prices
        if self._terms.allowance is not None and prices and charge.cost(prices) > worst.cost(prices):
            raise McbmError(
                f"{llm.url} billed more for a call than its limits allow, so the budget cannot be held. Set "
                "llm.limit_parameter to the name that the server obeys, or raise llm.reasoning_tokens."
            )
        return response

    def _track_usable(self, response: str, parse: Callable[[str], object]) -> None:
        try:
            parse(response)
            self._gate.answered(self.wave.name, usable=True)
        except Unusable as fault:
            if self._gate.answered(self.wave.name, usable=False) >= _FAILURES_IN_A_ROW:
                raise McbmError(
                    f"{self._task.llm.model} gave {_FAILURES_IN_A_ROW} unusable replies in a row. "
                    + unusable_advice(fault.outcome)
                ) from None

    def _commit(self, worst: Tokens) -> None:
        """Hold a call's worst case. Calls in flight will give most of theirs back, so that is worth waiting for."""
        allowance, prices = self._terms.allowance, self._terms.prices
        with self._money:
            while prices and allowance is not None and self._committed.cost(prices) + worst.cost(prices) > allowance:
                if not self._in_flight:
                    raise _Stopped(worst)
                self._money.wait()
            self._check()
            self._committed += Charge(unconfirmed=worst)
            self._in_flight += 1

    def _release(self, worst: Tokens, charge: Charge) -> None:
        with self._money:
            self._committed += charge + Charge(unconfirmed=worst.scaled(-1))
            self._in_flight -= 1
            self._money.notify_all()

    def _check(self) -> None:
        if self._stop.is_set():
            raise _Stopped(Tokens())


def paid(result: type[P]) -> Callable[[Callable[[Any, Context, Caller], P]], Callable[[Any, Context], P]]:
    """Makes a stage of a function that calls the LLM."""

    def decorate(work: Callable[[Any, Context, Caller], P]) -> Callable[[Any, Context], P]:
        @wraps(work)
        def stage(task: PaidTask[P], context: Context) -> P:
            caller = Caller(task, context)
            try:
                return work(task, context, caller)
            except _Stopped as stopped:
                return result(needs=stopped.needs)
            except McbmError:
                if task.tests_the_server:
                    caller.forget()
                raise

        return stage

    return decorate


@lru_cache(maxsize=4)
def _connection(endpoint: Endpoint) -> tuple["Client", Gate]:
    """Shared by all the tasks in a process."""
    from mcbm.llm.client import Client  # `openai` is slow to import, and most runs never need it

    return Client(endpoint), Gate()
