"""Clients that post JPEGs and note what becomes of each request."""

import asyncio
import contextlib
import itertools
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from benchmarks.harness.setup import Bench

_BOUNDARY = "a-boundary-that-no-photo-holds"
_TIMEOUT_S = 30


@dataclass
class Tally:
    answered: list[float] = field(default_factory=list)  # seconds, for each 200
    refused: list[float] = field(default_factory=list)  # seconds, for each 429
    unconnected: int = 0  # the port was closed
    lost: int = 0  # a request was sent, and got no answer or an error
    seconds: float = 0

    @property
    def rate(self) -> float:
        return len(self.answered) / self.seconds


def photos(bench: Bench, count: int = 200) -> list[bytes]:
    paths: list[Path] = sorted((bench.source(bench.main_set) / "test").rglob("*.jpg"))
    return [path.read_bytes() for path in paths[:: max(1, len(paths) // count)][:count]]


def milliseconds(seconds: Sequence[float], percentile: int) -> float:
    return 1000 * statistics.quantiles(seconds, n=100)[percentile - 1] if len(seconds) > 1 else float("nan")


async def load(url: str, jpegs: Sequence[bytes], clients: int, seconds: float, *, form: bool = True) -> Tally:
    """Each client sends its next request when the last is answered, and honours `Retry-After`.

    A client stops when it cannot connect. Without `form`, the body is the file itself.
    """
    kind = f"multipart/form-data; boundary={_BOUNDARY}" if form else "image/jpeg"
    bodies = itertools.cycle([_form(jpeg) if form else jpeg for jpeg in jpegs])
    tally, start = Tally(), time.perf_counter()

    async def client(session: aiohttp.ClientSession, delay: float) -> None:
        await asyncio.sleep(delay)
        while (sent := time.perf_counter()) < start + seconds:
            try:
                async with session.post(url, data=next(bodies), headers={"Content-Type": kind}) as response:
                    await response.read()
            except aiohttp.ClientConnectorError:
                tally.unconnected += 1
                return
            except (aiohttp.ClientError, TimeoutError):
                tally.lost += 1
                continue
            if response.status == 200:
                tally.answered.append(time.perf_counter() - sent)
                tally.seconds = time.perf_counter() - start
            elif response.status == 429:
                tally.refused.append(time.perf_counter() - sent)
                await asyncio.sleep(float(response.headers["Retry-After"]))
            else:
                tally.lost += 1

    async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as group:
        for index in range(clients):  # A connection each, as separate programs would have.
            session = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_TIMEOUT_S)))
            group.create_task(client(session, index / 1000))
    return tally


def _form(jpeg: bytes) -> bytes:
    head = f'--{_BOUNDARY}\r\nContent-Disposition: form-data; name="image"; filename="photo.jpg"\r\n\r\n'
    return head.encode() + jpeg + f"\r\n--{_BOUNDARY}--\r\n".encode()
