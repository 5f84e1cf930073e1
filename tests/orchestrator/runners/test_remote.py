"""The remote runner against real workers over gRPC. Only the stages are stand-ins."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from mcbm.artifacts.shards import Matrix
from mcbm.context import Context
from mcbm.errors import ForbiddenError, InputError, McbmError, UnauthenticatedError, UnavailableError
from mcbm.llm.tasks import Llm, MergeNames, TryLlm
from mcbm.models import hub
from mcbm.numerics.device import best_precision
from mcbm.progress import Cancelled
from mcbm.rpc.worker import Service, Worker
from mcbm.services.orchestrator.runners import remote, replicas
from mcbm.services.orchestrator.runners.remote import Remote
from mcbm.settings.run import RunSettings, SaeSettings
from mcbm.settings.service import STAGE_SERVICES, ServiceSettings
from mcbm.store import FolderBlobs, Ref, Store
from mcbm.tasks import Embed, ImageTextModel, Inspect, PartModel, TrainSae
from tests.orchestrator.serving import KEY, in_thread

REF = Ref("Features", "0" * 64)


def tasks(count):
    return [TrainSae(features=REF, settings=SaeSettings(), seed=seed, precision="float32") for seed in range(count)]


def echo(task, context):
    return Matrix(values=torch.tensor([getattr(task, "seed", 0)]))


class Cluster:
    """Workers that come and go, and a record of what the runner reported."""

    def __init__(self, folder, exits):
        self.store, self._list, self._exits = Store(FolderBlobs(folder)), folder / "addresses", exits
        self._list.write_text("")
        self.updates, self.notes, self.demands, self.cancelled = [], [], [], False

    def add(self, stage, kind=TrainSae, **settings):
        """Returns a function that stops the worker."""
        settings = ServiceSettings(grpc_port=0, **{"drain_seconds": 0} | settings)
        worker = Worker(Service(kind.service, {kind: stage}), settings, Context(self.store))
        running = self._exits.enter_context(contextlib.ExitStack())
        port = running.enter_context(in_thread(worker.listen()))
        with self._list.open("a") as file:
            file.write(f"127.0.0.1:{port}\n")
        return running.close

    def runner(self, key=KEY, patience=10):
        addresses = dict.fromkeys(STAGE_SERVICES, f"file:{self._list}")
        return Remote(self.store, self, addresses, key=key, run="r1", demand=self.demand, patience=patience)

    def seeds(self, refs):
        return [int(self.store.load(ref).values) for ref in refs]

    def update(self, *update):
        self.updates.append(update)

    def note(self, message):
        self.notes.append(message)

    def demand(self, service, count):
        if self.cancelled:
            raise Cancelled
        self.demands.append((service, count))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("MCBM_API_KEY", KEY)
    monkeypatch.setattr(replicas, "_FRESH_S", 0.05)
    with contextlib.ExitStack() as exits:
        yield Cluster(tmp_path, exits)


@pytest.fixture
def background():
    with ThreadPoolExecutor() as pool:
        yield pool.submit


def test_progress_and_notes_reach_the_run_and_finished_work_is_not_sent_again(cluster):
    def stage(task, context):
        context.progress.update("Counting", 3, 3)
        context.progress.note("Look here")
        return echo(task, context)

    stop = cluster.add(stage)
    ref = cluster.runner().run(tasks(1)[0])
    stop()

    assert ("Counting", 3, 3) in cluster.updates and cluster.notes == ["Look here"]
    assert cluster.runner(patience=0).run(tasks(1)[0]) == ref


def test_every_replica_works_at_once_and_none_takes_two_tasks(cluster):
    together, busy = threading.Barrier(3, timeout=10), []

    def one_at_a_time():
        lock = threading.Lock()

        def stage(task, context):
            busy.append(not lock.acquire(blocking=False))
            together.wait()
            lock.release()
            return echo(task, context)

        return stage

    for _ in range(3):
        cluster.add(one_at_a_time())

    assert cluster.seeds(cluster.runner().map(tasks(9))) == list(range(9))
    assert busy == [False] * 9
    counts = [count for _, count in cluster.demands]
    assert (counts[0], counts[-1]) == (9, 0) and counts == sorted(counts, reverse=True)


def test_a_replica_takes_several_tasks_that_only_wait(cluster):
    together = threading.Barrier(4, timeout=10)
    cluster.add(lambda task, context: (together.wait(), echo(task, context))[1], TryLlm, llm_tasks=4)
    unset = dict.fromkeys(["temperature", "reasoning_effort"])
    llm = Llm(url="u", model="m", strict=True, attempts=1, reasoning_tokens=0, limit_parameter="max_tokens", **unset)

    assert len(cluster.runner().map([TryLlm(llm=llm, pixels=pixels, images=1) for pixels in range(4)])) == 4


def test_a_run_waits_for_a_service_with_no_replica_and_asks_for_one(cluster, background):
    result = background(cluster.runner().map, tasks(2))
    deadline = time.monotonic() + 30
    while len(cluster.demands) < 5 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert cluster.demands[-1] == ("sae_trainer", 2)

    cluster.add(echo)

    assert cluster.seeds(result.result(10)) == [0, 1]


def test_a_service_that_never_comes_is_named(cluster):
    with pytest.raises(UnavailableError, match="No sae-trainer answered"):
        cluster.runner(patience=0.1).run(tasks(1)[0])


def stuck(started, ended):
    def stage(task, context):
        started.set()
        try:
            for _ in range(1000):
                context.progress.update("Working", 1, 2)
                time.sleep(0.01)
        except Cancelled:
            ended.set()
            raise

    return stage


def test_a_task_moves_on_when_its_replica_stops(cluster, background):
    stop = cluster.add(stuck(started := threading.Event(), threading.Event()))
    result = background(cluster.runner().map, tasks(3))
    assert started.wait(10)

    stop()
    cluster.add(echo)

    assert cluster.seeds(result.result(10)) == [0, 1, 2]


def test_a_task_that_keeps_losing_its_replica_fails(cluster, background, monkeypatch):
    monkeypatch.setattr(remote, "_MAX_LOSSES", 2)
    result = background(cluster.runner().map, tasks(1))
    for _ in range(2):
        stop = cluster.add(stuck(started := threading.Event(), threading.Event()))
        assert started.wait(10)
        stop()

    with pytest.raises(UnavailableError, match="stopped 2 times"):
        result.result(10)


def test_a_draining_replica_finishes_its_task(cluster, background):
    started = threading.Event()

    def slow(task, context):
        started.set()
        time.sleep(0.3)
        context.progress.update("Working", 1, 1)
        return echo(task, context)

    stop = cluster.add(slow, drain_seconds=10)
    result = background(cluster.runner().map, tasks(1))
    assert started.wait(10)

    stop()

    assert cluster.seeds(result.result(10)) == [0]


def test_cancelling_a_run_stops_the_stage(cluster, background):
    cluster.add(stuck(started := threading.Event(), ended := threading.Event()))
    result = background(cluster.runner().map, tasks(2))
    assert started.wait(10)

    cluster.cancelled = True

    assert isinstance(result.exception(10), Cancelled) and ended.wait(10)
    assert cluster.store.find(tasks(1)[0].key) is None


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (InputError("Too few images."), InputError),
        (UnavailableError("The quota is spent."), McbmError),
        (ZeroDivisionError("A slip"), McbmError),
    ],
)
def test_a_stages_failure_names_the_stage_and_is_not_retried(cluster, error, kind):
    calls = []

    def stage(task, context):
        calls.append(task)
        raise error

    cluster.add(stage)

    with pytest.raises(kind, match=f"Training the autoencoder failed in sae-trainer.*{error}"):
        cluster.runner().run(tasks(1)[0])
    assert len(calls) == 1


def test_a_replica_needs_the_key(cluster):
    cluster.add(echo)

    with pytest.raises(UnauthenticatedError):
        cluster.runner(key="wrong").run(tasks(1)[0])


def test_a_replica_opens_no_model_that_the_operator_did_not_name(cluster, tmp_path):
    stop = cluster.add(echo, Embed)
    with pytest.raises(ForbiddenError, match="MCBM_IMAGE_TEXT_MODELS"):
        model = ImageTextModel(name=str(tmp_path), revision="r", precision="float32")
        cluster.runner().run(Embed(thumbnails=REF, model=model))
    with pytest.raises(ForbiddenError, match="MCBM_IMAGE_TEXT_MODELS"):
        cluster.runner().image_text_model(RunSettings(image_text_model=str(tmp_path)))
    stop()

    stop = cluster.add(echo, Inspect)
    with pytest.raises(ForbiddenError, match="MCBM_PART_MODELS"):
        allowed = model.model_copy(update={"name": RunSettings().image_text_model})
        task = Inspect(thumbnails=REF, offsets=[0], finder=REF, model=allowed, part_model=PartModel(**dict(model)))
        cluster.runner().run(task)
    with pytest.raises(ForbiddenError, match=r"Loading the part model.*MCBM_PART_MODELS"):
        cluster.runner().part_model(RunSettings(part_model=str(tmp_path)))
    stop()

    cluster.add(echo, MergeNames)
    with pytest.raises(ForbiddenError, match="MCBM_TEXT_MODELS"):
        task = MergeNames(dictionary=REF, names=[], embeddings=str(tmp_path), cosine=1, namer="n", revision="r")
        cluster.runner().run(task)
    with pytest.raises(ForbiddenError, match="MCBM_TEXT_MODELS"):
        cluster.runner().text_revision(str(tmp_path))


def test_the_text_models_revision_is_the_workers(cluster, tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")
    cluster.add(echo, MergeNames, text_models=[str(model)])

    assert cluster.runner().text_revision(str(model)) == hub.revision(str(model))


def test_the_part_models_revision_is_the_workers(cluster, tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "config.json").write_text("{}")
    cluster.add(echo, Inspect, part_models=[str(model)])

    assert cluster.runner().part_model(RunSettings(part_model=str(model))).revision == hub.revision(str(model))


def test_auto_precision_is_the_workers(cluster):
    cluster.add(echo, Embed)

    assert cluster.runner().precision(RunSettings()) == best_precision(Context(cluster.store).device)
