"""The default recipe against the paper's, with wbcatt's true attributes as the LLM's answers; and concurrent calls."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from sklearn.metrics import average_precision_score

from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row
from mcbm.artifacts.concepts import Concepts
from mcbm.artifacts.data import Features
from mcbm.artifacts.label_table import label_table
from mcbm.artifacts.labels import Labels
from mcbm.context import Context
from mcbm.llm.endpoint import Endpoint
from mcbm.progress import Silent
from mcbm.services.activation_extractor.preparation import LocalPhotos, prepare
from mcbm.services.cbm_trainer.layer.fitting import fit_concepts
from mcbm.services.orchestrator.llm.budget import Budget
from mcbm.services.orchestrator.llm.session import LlmSession
from mcbm.services.orchestrator.pipeline import find_units, label_with_llm, name_with_llm
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.settings.files import fit_settings
from mcbm.settings.run import LayerSettings, RunSettings
from mcbm.splits import SPLITS
from mcbm.store import FolderBlobs, Ref, Store
from tests.llm_server import Album, LlmServer

LATENCY = 1.0


class Result(NamedTuple):
    precision: float
    labels: int
    tokens: int


@contextmanager
def llm_session(server: LlmServer, store: Store, recipe: str, **llm: Any) -> Iterator[LlmSession]:
    """A model name of its own, so that no reply of an earlier benchmark is reused."""
    llm |= {"model": f"test-{time.time_ns()}", "url": server.url, "embedding_model": "test"}
    settings: RunSettings = fit_settings(None, {"recipe": recipe, "llm": llm}).for_run()
    with server:
        runner = Embedded(Context(store, llm=Endpoint(server.url)))
        yield LlmSession(settings, runner, Budget(settings.llm, runner, f"{time.time_ns():032x}"))


def run(bench: Bench) -> list[Row]:
    source = bench.source("wbcatt" if bench.data else "sample")
    album = Album.of_table(source) if bench.data else Album.of_sample(source)
    store, settings = Store(FolderBlobs(bench.store)), fit_settings(None, {"recipe": "paper"})
    prepared = prepare(source, settings, Silent())
    runner = Embedded(Context(store, photos=LocalPhotos(prepared.catalog.photos)))
    features, dictionary = find_units(prepared.save(store), settings.for_run(), runner)
    by_path = {path.resolve(): names for path, names in zip(album.paths, album.attributes, strict=True)}
    by_digest = {photo.digest: by_path[photo.path.resolve()] for photo in prepared.catalog.photos}
    attributes = [by_digest[digest] for digest in store.load(features).photos["digest"].to_pylist()]

    naming = {}
    for recipe in ("default", "paper"):  # each pays for its own names, and then both label the paper's
        with llm_session(namer := LlmServer(album), store, recipe) as session:
            concepts = name_with_llm(features, dictionary, session)
        naming[recipe] = namer.tokens()
    truth = torch.tensor([[name in names for name in store.load(concepts).names] for names in attributes])

    def label(recipe: str, error: float) -> Result:
        with llm_session(server := LlmServer(album, error=error), store, recipe) as session:
            labels = [store.load(ref) for ref in label_with_llm(features, concepts, session)]
        asked = sum(len(shard.rows) for shard in labels)
        return Result(average_precision(labels, truth, store.load(features), store), asked, server.tokens())

    rows = []
    for error in (0.0, 0.1):
        ours, paper = label("default", error), label("paper", error)
        case = f"{truth.shape[1]} concepts, {error:.0%} error"
        precision = f"Test average precision {ours.precision:.3f} against {paper.precision:.3f}"
        whole = ours.tokens + naming["default"], paper.tokens + naming["paper"]
        rows += [
            Row(f"Labels, {case}", ours.labels, "paper recipe", paper.labels, "labels", precision),
            Row(f"Labelling, {case}", ours.tokens, "paper recipe", paper.tokens, "tokens"),
            Row(f"Naming and labelling, {case}", whole[0], "paper recipe", whole[1], "tokens"),
        ]
    return [*rows, throughput(album, features, concepts, store)]


def average_precision(labels: list[Labels], truth: torch.Tensor, features: Features, store: Store) -> float:
    """Of the layer that the training labels give, against the true attributes of every test image."""
    table, test = label_table(labels, 0, truth.shape[1]), features.rows("test")
    train = features.splits[table.rows] == SPLITS.index("train")
    inputs = features.matrix.take(store, table.rows[train])
    layer = fit_concepts(inputs, table.values[train], LayerSettings())
    return float(average_precision_score(truth[test], layer(features.matrix.take(store, test))))


def throughput(album: Album, features: Ref[Features], concepts: Ref[Concepts], store: Store) -> Row:
    with llm_session(server := LlmServer(album, latency=LATENCY), store, "paper") as session:
        start = time.perf_counter()
        label_with_llm(features, concepts, session)
        seconds = time.perf_counter() - start
    calls = sum(call["kind"] == "labelling" for call in server.calls)
    note = f"{calls:,} calls of the paper recipe; one at a time can do no better than 1 / latency"
    return Row(f"Labelling at {LATENCY:g} s of latency", calls / seconds, "one at a time", 1 / LATENCY, "calls/s", note)
