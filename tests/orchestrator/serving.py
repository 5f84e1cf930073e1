"""Servers inside the test's own process."""

import asyncio
import contextlib
import threading
from concurrent.futures import Future

KEY = "a-key-for-tests-only"


@contextlib.contextmanager
def in_thread(serving):
    """Hold an async context manager open in a thread, and give what it gives."""
    started, stop = Future(), Future()

    async def hold():
        async with serving as value:
            started.set_result(value)
            await asyncio.wrap_future(stop)

    thread = threading.Thread(target=asyncio.run, args=[hold()], daemon=True)
    thread.start()
    try:
        yield started.result(10)
    finally:
        stop.set_result(None)
        thread.join(20)
