"""The one handler behind REST and gRPC: it admits a request, applies the limits, and hands it to the workers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import Counter, Gauge

from mcbm.errors import BusyError, InputError, McbmError, TooLargeError
from mcbm.images.decode import MAX_BYTES
from mcbm.services.inference.explanation import Batch, BatchResult, Explanation
from mcbm.services.inference.question import Options
from mcbm.services.inference.render.overlay import as_jpeg, upright
from mcbm.services.inference.serving.batcher import Batcher, Result, Upload
from mcbm.services.inference.serving.limits import MAX_IMAGES, MAX_PREDICTIONS, MAX_QUEUED_BYTES, UPLOAD_SECONDS
from mcbm.services.inference.serving.registry import Registry

_QUEUED = Gauge("mcbm_queued_images", "Images that are waiting or being explained")
_EXPLAINED = Counter("mcbm_explanations", "Images explained", ["model"])
_UNFAMILIAR = Counter("mcbm_unfamiliar_images", "Images unlike the training data", ["model"])
_DISAGREED = Counter("mcbm_disagreements", "Images on which the black box predicts another class", ["model"])
_LONGEST_NAME = 1024


@dataclass
class Admission:
    """What one request holds of the queue."""

    images: int = 0
    size: int = 0


class Handler:
    """It is used from the event loop alone, so it needs no lock."""

    def __init__(self, registry: Registry, batcher: Batcher, queue: int) -> None:
        self.registry, self._batcher, self._queue = registry, batcher, queue
        self._held = Admission()
        self._previewing = asyncio.Lock()  # One at a time: a decoded image can take hundreds of megabytes.
        _QUEUED.set_function(lambda: self._held.images)

    @contextlib.contextmanager
    def admission(self) -> Iterator[Admission]:
        """Entered before a request's body is read, so that a refusal is quick and costs no memory."""
        if self._held.images >= self._queue:
            raise _busy()
        admitted = Admission()
        try:
            yield admitted
        finally:
            self._held.images -= admitted.images
            self._held.size -= admitted.size

    def hold(self, admitted: Admission, *, images: int = 0, size: int = 0) -> None:
        """Raise what a request holds to these amounts, if there is room."""
        more_images, more_size = max(0, images - admitted.images), max(0, size - admitted.size)
        if self._held.images + more_images > self._queue or self._held.size + more_size > MAX_QUEUED_BYTES:
            raise _busy()
        for holder in (self._held, admitted):
            holder.images += more_images
            holder.size += more_size

    async def explain(
        self, admitted: Admission, model: str, uploads: Sequence[Upload], options: Options
    ) -> Explanation:
        if len(uploads) > 1:
            raise InputError(f"The request has {len(uploads)} images. Send one, or use the batch call.")
        (result,) = await self._explain(admitted, model, _named(uploads), options)
        if isinstance(result, McbmError):
            raise type(result)(str(result))  # A new one: raising `result` would tie this frame's upload into a cycle.
        return result

    async def explain_batch(
        self, admitted: Admission, model: str, uploads: Sequence[Upload], options: Options
    ) -> Batch:
        uploads = _named(uploads)
        return Batch(
            results=[
                BatchResult(image=upload.name, explanation=result)
                if isinstance(result, Explanation)
                else BatchResult(image=upload.name, error=str(result))
                for upload, result in zip(uploads, await self._explain(admitted, model, uploads, options), strict=True)
            ]
        )

    async def preview(self, admitted: Admission, uploads: Sequence[Upload]) -> bytes:
        """The image as it is read here, as a JPEG for the screen."""
        if len(uploads) != 1:
            raise InputError("Send one file in the field `image`.")
        self.hold(admitted, images=1)
        async with self._previewing:
            return await asyncio.to_thread(lambda: as_jpeg(upright(uploads[0].data)))

    async def _explain(
        self, admitted: Admission, model: str, uploads: Sequence[Upload], options: Options
    ) -> list[Result]:
        predictor = self.registry.get(model)
        question = predictor.question(**options)
        size, most = sum(len(upload.data) for upload in uploads), min(MAX_IMAGES, self._queue)
        if not uploads:
            raise InputError("The request has no image. Send a file in the field `image`.")
        if len(uploads) > most:
            raise TooLargeError(f"The request has too many images: the limit is {most}. Split it.")
        if size > MAX_BYTES:
            raise TooLargeError(f"The request is too large: the limit is {MAX_BYTES // 2**20} MB. Send less at once.")
        if len(uploads) * question.top_k > MAX_PREDICTIONS:
            raise TooLargeError(f"The number of images times top_k is over {MAX_PREDICTIONS}. Lower one of them.")
        self.hold(admitted, images=len(uploads), size=size)
        results = await self._batcher.explain(predictor, uploads, question)
        for result in results:
            if isinstance(result, Explanation):
                _count(result)
        return results


@contextlib.asynccontextmanager
async def upload_deadline() -> AsyncIterator[None]:
    """A client that stalls must not hold its part of the queue for ever."""
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            yield
    except TimeoutError:
        raise InputError(f"The upload took more than {UPLOAD_SECONDS} s. Send a smaller one.") from None


def _named(uploads: Sequence[Upload]) -> list[Upload]:
    return [Upload(name[:_LONGEST_NAME] or "image", data) for name, data in uploads]


def _busy() -> BusyError:
    return BusyError("The server's queue is full. Try again in a second.")


def _count(explanation: Explanation) -> None:
    _EXPLAINED.labels(explanation.model).inc()
    if explanation.unfamiliar:
        _UNFAMILIAR.labels(explanation.model).inc()
    if not explanation.black_box.agrees and not explanation.interventions:
        _DISAGREED.labels(explanation.model).inc()
