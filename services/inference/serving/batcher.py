"""Dynamic batching: a free worker takes its share of whatever is waiting, so no image waits for a batch to fill."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from prometheus_client import Histogram

from mcbm.errors import McbmError
from mcbm.services.inference.explanation import Explanation
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.question import Question
from mcbm.services.inference.reading import Input

Result = Explanation | McbmError
_BATCH_BYTES = 4 * 2**20  # A large file is slow to decode, so it should not hold up others.
_SIZES = Histogram("mcbm_batch_images", "Images in each batch", buckets=(1, 2, 4, 8, 16, 32))


class Upload(NamedTuple):
    name: str
    data: bytes


class _Job(NamedTuple):
    predictor: Predictor
    upload: Upload
    question: Question
    future: asyncio.Future[Result]


class Batcher:
    """Each worker decodes its own batch, so an image changes threads only on the way in and on the way out."""

    def __init__(self, workers: int, largest_batch: int) -> None:
        self._largest_batch = largest_batch
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._threads = [threading.Thread(target=self._work, name="explain", daemon=True) for _ in range(workers)]
        for thread in self._threads:
            thread.start()

    async def explain(self, predictor: Predictor, uploads: Sequence[Upload], question: Question) -> list[Result]:
        loop = asyncio.get_running_loop()
        jobs = [_Job(predictor, upload, question, loop.create_future()) for upload in uploads]
        with self._changed:
            self._jobs.extend(jobs)
            self._changed.notify(len(jobs))
        try:
            return [await job.future for job in jobs]
        finally:
            for job in jobs:
                job.future.cancel()  # If the caller has gone, workers skip what is left.

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while self._do(self._take()):
            pass

    def _take(self) -> list[_Job]:
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._closed)
            if self._closed:
                return []
            share = min(self._largest_batch, math.ceil(len(self._jobs) / len(self._threads)))
            batch = [self._jobs.popleft()]
            size = len(batch[0].upload.data)
            while len(batch) < share and self._jobs[0].predictor is batch[0].predictor:
                if (size := size + len(self._jobs[0].upload.data)) > _BATCH_BYTES:
                    break
                batch.append(self._jobs.popleft())
            return batch

    def _do(self, batch: list[_Job]) -> bool:
        """Whether there may be more work."""
        if not batch:
            return False
        jobs = [job for job in batch if not job.future.done()]
        if jobs:
            _SIZES.observe(len(jobs))
            jobs[0].future.get_loop().call_soon_threadsafe(_deliver, jobs, self._outcomes(jobs))
        return True

    def _outcomes(self, jobs: list[_Job]) -> Sequence[Result | Exception]:
        predictor = jobs[0].predictor
        try:
            items = [predictor.read(job.upload.data, job.upload.name) for job in jobs]
            sound = [(item, job.question) for item, job in zip(items, jobs, strict=True) if isinstance(item, Input)]
            answers = iter(predictor.answer([item for item, _ in sound], [question for _, question in sound]))
            return [next(answers) if isinstance(item, Input) else item for item in items]
        except Exception as error:
            # Tried again one by one, so that an image that breaks something fails alone.
            return [error] if len(jobs) == 1 else [outcome for job in jobs for outcome in self._outcomes([job])]


def _deliver(jobs: list[_Job], outcomes: Sequence[Result | Exception]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if job.future.done():
            continue
        if isinstance(outcome, Explanation | McbmError):
            job.future.set_result(outcome)
        else:
            job.future.set_exception(outcome)
