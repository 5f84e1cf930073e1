"""Runs that pay an LLM, while processes are killed, added and removed."""

import os
import signal
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import mcbm
from mcbm.artifacts.labels import UNLABELLED, Questions
from mcbm.llm.settings import LlmSettings
from mcbm.llm.tasks import LabelWithLlm
from mcbm.progress import Silent
from mcbm.run_folder import RunFolder
from mcbm.services.cli.local_stack import Stack
from mcbm.services.orchestrator.llm.budget import Budget
from mcbm.services.orchestrator.llm.plan import llm_of
from mcbm.services.orchestrator.runners.remote import Remote
from mcbm.settings.service import STAGE_SERVICES
from mcbm.store import FolderBlobs, Ref, Store
from tests.llm_server import PRICES, Album, LlmServer
from tests.system.stack_driver import call, copy_to_bucket, ended, events, kill, run_processes, start, store_of, until

IN_FLIGHT = 2  # calls from each replica
LLM_KEY = "the-operators-llm-key"
LLM = {"model": "m", "embedding_model": "e", "grid": {"size": 3, "pixels": 288, "concepts": 1, "repeats": 0}}
SEEDS = {"first": 1, "second": 2}


def settings_of(name, helpers, **llm):
    paid = LLM | {"prices": PRICES, "budget": 50, "max_units": 24} | llm
    quick = {"baselines": False, "head": {"curve": []}, "sae": {"min_steps": 400}}
    return {"seed": SEEDS[name], "domain": name, "llm": paid, **quick, **helpers}


def questions_in(calls):
    return Counter((call["prompt"], *call["images"]) for call in calls if call["kind"] in ("naming", "labelling"))


def tasks_logged(stack, member, event):
    return [entry["task"] for entry in events(stack, member) if entry["event"] == f"task {event}"]


@pytest.fixture(scope="module")
def llm(small_data):
    with LlmServer(Album.of_sample(small_data), error=0.02, key=LLM_KEY) as server:
        yield server


@pytest.fixture(scope="module")
def stack(llm, tiny_helpers, tmp_path_factory):
    operator = {"MCBM_LLM_URL": llm.url, "MCBM_LLM_API_KEY": LLM_KEY, "MCBM_LLM_CONCURRENCY": str(IN_FLIGHT)}
    operator |= {f"MCBM_{kind.upper()}S": folder for kind, folder in tiny_helpers.items()}
    with Stack(tmp_path_factory.mktemp("stack"), environment=operator) as stack:
        yield stack


@pytest.fixture(scope="module")
def survivors(stack, llm, small_data, tiny_helpers):
    """Two runs at once, during which every process is killed. Gives the finished runs and all the calls made."""

    def restart(member):
        kill(stack, member)
        assert stack.revive() == [member]

    def more_calls(kind, count):
        before = len(llm.calls)
        until(lambda: sum(call["kind"] == kind for call in llm.calls[before:]) >= count)

    def in_mid_task(member, kind):
        def unfinished():
            started, finished = (tasks_logged(stack, member, event) for event in ("started", "finished"))
            return any(f"/{kind}/" in task for task in set(started) - set(finished))

        def caught():
            """Frozen for a second look, or a short task could end before the kill."""
            process = stack.members[member].process
            if unfinished():
                process.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, process.pid, os.WSTOPPED)
                if unfinished():
                    return True
                process.send_signal(signal.SIGCONT)
            return False

        until(caught, every=0.005)
        restart(member)

    llm.latency, data = 0.15, copy_to_bucket(stack, small_data, "shapes")
    runs = {name: start(stack, name=name, data=data, settings=settings_of(name, tiny_helpers)) for name in SEEDS}
    in_mid_task("activation_extractor-1", "Extract")
    in_mid_task("activation_extractor-1", "Pool")
    in_mid_task("sae_trainer-1", "TrainSae")
    more_calls("naming", 5)
    restart("concept_namer-1")
    more_calls("labelling", 5)
    restart("annotator-1")
    more_calls("labelling", 5)
    kill(stack, "minio")
    time.sleep(1)  # replies arrive, and cannot be stored yet
    stack.revive()
    more_calls("labelling", 5)
    assert [process.kill() for process in run_processes(stack)] == [None, None]
    until(lambda: sum(entry["event"] == "run started" for entry in events(stack, "orchestrator")) == 4)
    more_calls("labelling", 5)
    restart("orchestrator")
    in_mid_task("cbm_trainer-1", "TrainHead")
    restart("inference")

    statuses = {name: ended(stack, run) for name, run in runs.items()}
    assert [(status["state"], status["error"]) for status in statuses.values()] == [("succeeded", None)] * 2
    return {name: store_of(stack).load(Ref(**status["result"])) for name, status in statuses.items()}, list(llm.calls)


@pytest.fixture(scope="module")
def undisturbed(survivors, llm, small_data, tiny_helpers, tmp_path_factory):
    """The same runs, one after the other, in this process. Gives their folder and all the calls made."""
    folder, before, llm.latency = tmp_path_factory.mktemp("embedded"), len(llm.calls), 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MCBM_LLM_API_KEY", LLM_KEY)
        for name in SEEDS:
            mcbm.fit(
                small_data, out=folder / name, store=folder / "store", **settings_of(name, tiny_helpers, url=llm.url)
            )
    return folder, llm.calls[before:]


@pytest.mark.parametrize("name", SEEDS)
def test_a_run_that_was_killed_everywhere_has_the_same_labels_and_model(stack, survivors, undisturbed, name):
    run, store, local = survivors[0][name], store_of(stack), Store(FolderBlobs(undisturbed[0] / "store"))

    # A reference is a hash, so it loads from the other store only if the very same labels are there.
    labels = [local.load(ref) for ref in run.labels]
    pairs = [pair for part in labels for pair in zip(part.concepts.tolist(), part.rows.tolist(), strict=True)]
    assert len(set(pairs)) == len(pairs) >= 100 and all((part.values != UNLABELLED).all() for part in labels)
    assert store.find(f"models/{name}") == RunFolder(undisturbed[0] / name).current()
    until(lambda: call(stack, "GET", f"/v1/models/{name}", "inference").is_success, 60)


def test_only_calls_in_flight_in_a_killed_replica_are_paid_again(stack, survivors, undisturbed):
    paid, needed = questions_in(survivors[1]), questions_in(undisturbed[1])

    assert paid.keys() == needed.keys() and needed.total() > 50
    assert 0 < paid.total() - needed.total() <= 2 * IN_FLIGHT  # the namer's and the annotator's
    for service in STAGE_SERVICES:
        started, finished = (tasks_logged(stack, f"{service}-1", event) for event in ("started", "finished"))
        assert len(started) > len(finished) and set(started) == set(finished), f"{service} was not killed in a task"
    assert not any(LLM_KEY in member.log.read_text() for member in stack.members.values())


@pytest.fixture(scope="module")
def label(stack, llm, survivors):
    """A function that has so many new shards labelled, of four calls each, and returns how long that took."""
    run, store, settings = survivors[0]["first"], store_of(stack), LlmSettings(**LLM, url=llm.url)
    addresses = {service: stack.environment[f"MCBM_{service.upper()}_ADDRESS"] for service in STAGE_SERVICES}
    runner = Remote(store, Silent(), addresses, key=stack.key, run="scaling", demand=lambda *_: None, patience=120)
    budget, rows, marks = Budget(settings, runner, uuid.uuid4().hex), torch.arange(36), torch.ones(36, dtype=torch.bool)
    questions = store.save(Questions(concepts=torch.zeros_like(rows), rows=rows, targeted=marks, random=marks))
    task = {"features": run.features, "concepts": run.concepts, "questions": questions, "grid": settings.grid}

    def label(shards):
        domains = (uuid.uuid4().hex for _ in range(shards))  # so that no reply is stored yet
        tasks = [LabelWithLlm(llm=llm_of(settings, None), references=None, domain=d, seed=0, **task) for d in domains]
        began, before = time.monotonic(), len(llm.calls)
        answers = budget.map(tasks)
        seconds = time.monotonic() - began
        assert all((store.load(store.load(ref).labels).values != UNLABELLED).all() for ref in answers)
        assert list(questions_in(llm.calls[before:]).values()) == [1] * 4 * shards
        return seconds

    label(1)  # a run's first shard always goes alone, to try the model
    return label


@pytest.fixture(scope="module")
def annotators(stack, llm, label):
    """Three more annotators, added during a wave of shards that the first one leaves."""
    llm.latency = 2
    with ThreadPoolExecutor() as pool:
        before = len(llm.calls)
        wave = pool.submit(label, 40)
        try:
            until(lambda: len(llm.calls) > before)
            added = [stack.add("annotator") for _ in range(3)]
            until(lambda: all(tasks_logged(stack, name, "started") for name in added))
            stack.stop("annotator-1")
        finally:
            llm.latency = 0
        wave.result()
    return added


def test_added_annotators_get_work_and_a_removed_one_loses_none(stack, annotators):
    started, finished = (
        [
            entry["task"]
            for entry in events(stack, "annotator-1")
            if (entry["event"], entry.get("run")) == (e, "scaling")
        ]
        for e in ("task started", "task finished")
    )

    assert started == finished and stack.members["annotator-1"].process.returncode == 0
    assert all(tasks_logged(stack, name, "finished") for name in annotators)


def test_four_annotators_are_at_least_three_and_a_half_times_as_fast_as_one(stack, llm, label, annotators):
    stack.wait(*stack.revive())
    llm.latency = 0.5
    label(8)  # the restarted annotator loads its LLM client

    llm.latency = 1.5
    four = label(12)
    stack.stop(*annotators)
    one = label(12)

    assert one / four >= 3.5, f"one took {one:.1f} s and four {four:.1f} s"
