"""Every feature through every interface that offers it, small and large, beside the plain way of doing it."""

import contextlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import grpc
import httpx
import timm
import torch
from captum.attr import LayerGradCam
from PIL import Image

import mcbm
from benchmarks.fit import MCBM
from benchmarks.harness.interfaces_inputs import CLASSES, CONCEPTS, editable_copy, large_photo, large_run
from benchmarks.harness.serve_processes import mcbm_serve
from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Table
from mcbm.progress import Silent
from mcbm.rpc.v1 import inference_pb2 as pb
from mcbm.rpc.v1.inference_pb2_grpc import InferenceServiceStub
from mcbm.services.inference.serving.limits import MAX_IMAGES

MANY = 256
_ENOUGH_SECONDS, _MOST_CALLS = 0.5, 25

Work = Callable[[], object]


class Line(NamedTuple):
    """Seconds, where the interface offers the work."""

    work: str
    cli: float | None = None
    python: float | None = None
    rest: float | None = None
    grpc: float | None = None
    peer: str = ""
    theirs: float | None = None


def run(bench: Bench) -> Table:
    return measure(bench.fit(bench.main_set), bench.source(bench.main_set), bench.work)


def measure(folder: Path, data: Path, work: Path) -> Table:
    """The CLI's times include starting Python, and its heat maps are drawn and saved. The others' are of warm calls."""
    found = sorted(data.glob("test/*/*.jpg"))
    photos = found[:: max(1, len(found) // MANY)][:MANY]
    with tempfile.TemporaryDirectory(dir=work) as name:
        scratch = Path(name)
        large = large_run(mcbm.load(folder).model, photos[::8], scratch / "large")
        lines = [
            *_small(folder, photos, scratch),
            *_large(large, photos[:MAX_IMAGES], scratch),
            *_review(folder, data, scratch),
        ]
    header = ["Work", "CLI", "Python", "REST", "gRPC", "Peer, in Python", "Peer's time"]
    return Table(header, [list(map(_cell, line)) for line in lines])


def _small(folder: Path, photos: list[Path], scratch: Path) -> Iterator[Line]:
    one, camera, plain = photos[:1], [large_photo(photos[0], scratch / "camera.jpg")], _Plain("resnet18")
    with _Interfaces.open(folder, scratch) as ways:
        model = ways.predictor
        yield ways.loading(f"Load {len(model.classes)} classes, {len(model.concepts)} concepts, ResNet-18")
        yield ways.explaining("Explain a 224 px JPEG", one, plain.classify)
        yield ways.explaining("A 12-megapixel JPEG", camera, plain.classify)
        yield ways.explaining(f"{len(photos)} JPEGs", photos, plain.classify)
        yield ways.explaining("Five classes and every score", one, top_k=5, scores=True)
        yield ways.explaining("A contrast", one, why=model.classes[0], versus=model.classes[1])
        yield ways.explaining("An intervention", one, set={model.concepts[0]: True})
        yield ways.explaining("Heat maps", one, plain.grad_cam, heat_maps=True)
        yield ways.listing("List the concepts")
        yield ways.examples()


def _large(folder: Path, photos: list[Path], scratch: Path) -> Iterator[Line]:
    plain = _Plain("resnet50")
    with _Interfaces.open(folder, scratch) as ways:
        yield ways.loading(f"Load {CLASSES:,} classes, {CONCEPTS:,} concepts, ResNet-50 (generated)")
        yield ways.explaining("Explain a 224 px JPEG with it", photos[:1], plain.classify)
        yield ways.explaining(f"{len(photos)} JPEGs with it", photos, plain.classify)
        yield ways.explaining("Its heat maps", photos[:1], plain.grad_cam, heat_maps=True)
        yield ways.listing("List its concepts")


def _review(folder: Path, data: Path, scratch: Path) -> Iterator[Line]:
    """Each interface edits a copy of its own. A rename loads the image-text model, and labels the concept again."""
    copy, review = (
        editable_copy(folder, scratch / "cli"),
        mcbm.review(editable_copy(folder, scratch / "python"), progress=Silent()),
    )
    first, second = (entry.name for entry in review.list()[:2])
    edits = {"rename": (first, f"visible {first}"), "ban": (second,), "undo": ()}
    for edit, names in edits.items():
        python = _once(partial(getattr(review, edit), *names))
        yield Line(f"`concepts {edit}`", _command("concepts", edit, copy, *names), python)
    yield Line("`report`", _command("report", copy))
    yield Line("`export`", _command("export", copy))
    yield Line(f"`check` of {len(list(data.rglob('*.jpg'))):,} JPEGs", _command("check", data))


class _Interfaces(NamedTuple):
    folder: Path
    scratch: Path
    predictor: mcbm.Predictor
    http: httpx.Client
    stub: InferenceServiceStub
    start_seconds: float

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Path, scratch: Path) -> Iterator["_Interfaces"]:
        began = time.perf_counter()
        with mcbm_serve(folder, "--examples") as server:
            seconds = time.perf_counter() - began
            with (
                httpx.Client(base_url=f"{server.url}/v1/models/{folder.name}", trust_env=False, timeout=60) as http,
                grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)]) as channel,
            ):
                yield cls(folder, scratch, mcbm.load(folder), http, InferenceServiceStub(channel), seconds)

    def loading(self, work: str) -> Line:
        """For REST and gRPC, from `mcbm serve` to open ports."""
        return Line(work, None, _typical(lambda: mcbm.load(self.folder)), self.start_seconds, self.start_seconds)

    def explaining(
        self, work: str, paths: list[Path], peer: Callable[[list[Path]], object] | None = None, **options: Any
    ) -> Line:
        """Many images go to the servers in batches, one after another."""
        batches = [paths[at : at + MAX_IMAGES] for at in range(0, len(paths), MAX_IMAGES)]
        query = options | {"set": [f"{name}=present" for name in options.get("set", ())]}
        flags = [f"--set={setting}" for setting in query["set"]]
        for name, value in (options | {"heat_maps": options.get("heat_maps") and self.scratch / "maps"}).items():
            if value and name != "set":
                flags.append(f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}"))

        def python() -> object:
            if len(paths) == 1:
                return self.predictor.explain(paths[0], **options)
            return list(self.predictor.explain_all(paths, **options))

        def rest() -> None:
            for batch in batches:
                files = [("image", (path.name, path.read_bytes())) for path in batch]
                call = "explain" if len(paths) == 1 else "explain-batch"
                self.http.post(call, params=query, files=files).raise_for_status().json()

        def rpc() -> None:
            name = self.folder.name
            if len(paths) == 1:
                self.stub.Explain(pb.ExplainRequest(model=name, image=paths[0].read_bytes(), **options))
                return
            for batch in batches:
                uploads = [pb.Upload(image=path.read_bytes()) for path in batch]
                self.stub.ExplainBatch(pb.ExplainBatchRequest(model=name, images=uploads, **options))

        line = Line(work, _command("explain", self.folder, *paths, *flags), *map(_typical, (python, rest, rpc)))
        return line._replace(peer=peer.__doc__ or "", theirs=_typical(lambda: peer(paths))) if peer else line

    def listing(self, work: str) -> Line:
        """The CLI and Python open the run each time."""
        return Line(
            work,
            _command("concepts", "list", self.folder),
            _typical(mcbm.review(self.folder).list),
            _typical(lambda: self.http.get("concepts").raise_for_status().json()),
            _typical(lambda: self.stub.ListConcepts(pb.ListConceptsRequest(model=self.folder.name))),
        )

    def examples(self) -> Line:
        return Line(
            "A concept's example images",
            None,
            _typical(lambda: [image.load() for image in self.predictor.examples(0)]),
            _typical(lambda: self.http.get("concepts/0/examples").raise_for_status().json()),
            _typical(lambda: self.stub.ListExamples(pb.ListExamplesRequest(model=self.folder.name, concept="0"))),
        )


class _Plain:
    """The same architecture in eager float32; its weights do not change its time. Docstrings name the peers."""

    def __init__(self, architecture: str) -> None:
        self._model = timm.create_model(architecture).eval()
        self._transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=self._model))

    def _batch(self, paths: Sequence[Path]) -> torch.Tensor:
        return torch.stack([self._transform(Image.open(path).convert("RGB")) for path in paths])

    @torch.inference_mode()
    def classify(self, paths: list[Path]) -> object:
        """timm and Pillow, no explanation"""
        return [self._model(self._batch(paths[at : at + 8])).softmax(1) for at in range(0, len(paths), 8)]

    def grad_cam(self, paths: list[Path]) -> object:
        """captum's Grad-CAM, one map"""
        return LayerGradCam(self._model, self._model.layer4).attribute(self._batch(paths), target=0)


def _command(*arguments: object) -> float:
    return _once(lambda: subprocess.run([*MCBM, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL))


def _once(work: Work) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _typical(work: Work) -> float:
    """The median of as many calls as fit into half a second, after one that is not timed."""
    work()
    seconds: list[float] = []
    while sum(seconds) < _ENOUGH_SECONDS and len(seconds) < _MOST_CALLS:
        seconds.append(_once(work))
    return statistics.median(seconds)


def _cell(value: str | float | None) -> str:
    if not isinstance(value, float):
        return value or ""
    return f"{value:.3g} s" if value >= 0.9995 else f"{1000 * value:.3g} ms"
