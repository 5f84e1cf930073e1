"""A stage's result may change only with its task's key, or stores would go on serving the old result."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mcbm.context import Context
from mcbm.errors import InputError
from mcbm.services.concept_namer.stage import STAGES
from mcbm.services.concept_namer.vocabulary import builtin
from mcbm.services.orchestrator.llm.plan import merging_task
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.settings.run import RunSettings
from mcbm.store import FolderBlobs, Ref, Store
from mcbm.tasks import ChoosePhrases
from tests import tiny_models
from tests.task_keys.fingerprints import Fingerprints, alike
from tests.task_keys.plain_cpu import COMPARABLE
from tests.task_keys.record import review


@pytest.fixture
def context(tmp_path):
    return Context(Store(FolderBlobs(tmp_path / "store")))


@pytest.mark.skipif(not COMPARABLE, reason="other systems round differently")
def test_no_result_has_changed_under_its_key():
    command = [sys.executable, "-m", "tests.task_keys.record"]

    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr[-2000:]


def test_a_changed_result_is_recorded_only_under_a_changed_key(tmp_path):
    entry = {"task": "TrainSae", "run": "default", "key": ["k", 1.0, 2.0], "result": ["r", 3.0, 4.0]}
    (path := tmp_path / "recorded.jsonl").write_text(json.dumps(entry))
    changed = entry | {"result": ["r", 3.01, 4.0]}
    raised = changed | {"key": ["k2", 1.0, 2.0]}

    assert "the key did not: TrainSae" in review([changed], path, write=True)
    assert json.loads(path.read_text()) == entry
    assert "new keys: TrainSae" in review([raised], path, write=False)
    assert review([raised], path, write=True) is None
    assert json.loads(path.read_text()) == raised


def test_a_fingerprint_ignores_rounding_and_sees_a_change_of_one_percent():
    of, values = Fingerprints(None, {}).of, torch.randn(100, 30)

    assert alike(of(values), of(values * (1 + 1e-6)))
    assert not alike(of(values), of(values * 1.01))


@pytest.mark.parametrize(("file", "words_too"), [("domains/birds.toml", False), ("spellings.toml", True)])
def test_editing_the_vocabulary_changes_the_digests_of_the_tasks_that_read_it(file, words_too, tmp_path, monkeypatch):
    vocabulary, words = builtin.vocabulary_digest(), builtin.words_digest()
    monkeypatch.setattr(builtin, "_DATA", data := shutil.copytree(builtin._DATA, tmp_path / "data"))
    (data / file).write_text((data / file).read_text("utf-8").replace("e", "a", 1), "utf-8")

    assert builtin.vocabulary_digest.__wrapped__() != vocabulary
    assert (builtin.words_digest.__wrapped__() != words) == words_too


def test_a_worker_with_another_vocabulary_refuses_the_task(context):
    with pytest.raises(InputError, match="another built-in vocabulary"):
        STAGES[ChoosePhrases](ChoosePhrases.model_construct(builtin="0" * 64), context)


def test_other_weights_under_the_text_models_name_give_another_key(context, tmp_path):
    def task(seed):
        llm = {"model": "m", "text_model": tiny_models.text_model(tmp_path / "text", seed)}
        return merging_task(Ref("Dictionary", "0" * 64), [], None, RunSettings(llm=llm), Embedded(context))

    first, second = task(0), task(1)

    assert first.key != second.key
    with pytest.raises(InputError, match="another revision"):
        Embedded(context).run(first)
