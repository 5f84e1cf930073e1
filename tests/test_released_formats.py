"""What a release stored must open in every later one. Each folder in tests/released was written by that release."""

import json
from pathlib import Path

import pytest

import mcbm
import mcbm.llm.tasks
import mcbm.run_folder
from mcbm.store import Artifact

RELEASES = sorted(Path(__file__).with_name("released").iterdir())


def layouts():
    """Each kind of artifact's format, and for each of its fields whether a stored artifact must have it."""
    return {
        name: {"format": kind.format, "fields": {key: field.is_required() for key, field in kind.model_fields.items()}}
        for name, kind in Artifact.registry.items()
        if kind.__module__.startswith("mcbm.")
    }


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_model_gives_the_answer_that_it_gave(release):
    expected = json.loads((release / "expected.json").read_bytes())
    explanation = mcbm.load(release).explain(release / "image.png", scores=True)

    assert explanation.predictions[0].label == expected["label"]
    assert explanation.predictions[0].logit == pytest.approx(expected["logit"], abs=0.02)
    assert explanation.scores == pytest.approx(expected["scores"], abs=0.02)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_every_released_artifact_still_fits_its_class(release):
    now = layouts()
    for name, then in json.loads((release / "layouts.json").read_bytes()).items():
        fields = now[name]["fields"]
        assert now[name]["format"] == then["format"], f"{name} needs a migration, and a test of it"
        assert set(then["fields"]) <= set(fields), f"{name} lost a field that stored runs have"
        assert all(key in then["fields"] for key in fields if fields[key]), f"a new field of {name} needs a default"
