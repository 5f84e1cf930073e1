import re
from operator import attrgetter
from pathlib import Path

import pytest

from mcbm.errors import InputError
from mcbm.settings.files import fit_settings, setting_names
from mcbm.settings.run import FitSettings


def from_file(tmp_path, text, name="settings.yaml", **options):
    (tmp_path / name).write_bytes(text.encode())
    return fit_settings(tmp_path / name, options)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("s.yaml", "ncc: 7\nsae:\n  active_units: 20\n  tolerance: 1e-3\n"),
        ("s.yml", "\ufeff# mine\r\nNCC: 7\r\n\r\nSAE:\r\n\tActive-Units: '20'\r\n\ttolerance: 0.001"),
        ("s.json", '{\n\t"ncc": 7,\n\t"sae": {"active_units": 20, "tolerance": 1e-3}\n}'),
        ("s.yaml", "ncc:\u00a07\nsae.active_units: 20\nsae.tolerance: 0.001"),
        ("s.TOML", "\ufeffncc = 7\r\n[sae]\r\nactive_units = 20\r\ntolerance = 1e-3\r\n"),
    ],
)
def test_a_settings_file_means_the_same_however_it_was_saved(tmp_path, name, text):
    assert from_file(tmp_path, text, name) == FitSettings(ncc=7, sae={"active_units": 20, "tolerance": 0.001})


def test_options_beat_the_file_which_beats_the_recipe(tmp_path):
    settings = from_file(tmp_path, "recipe: paper\nncc: 7\nseed: 3\nnamer: {saliency: false}", ncc=9, seed=None)

    assert (settings.ncc, settings.seed) == (9, 3)
    assert (settings.namer.saliency, settings.namer.distinct) == (False, False)


def test_a_path_in_a_file_is_relative_to_that_file(tmp_path):
    assert from_file(tmp_path, "weights: best.pt").weights == tmp_path / "best.pt"
    assert from_file(tmp_path, "model: models/vit").model == "models/vit"
    (tmp_path / "models/vit").mkdir(parents=True)
    assert from_file(tmp_path, "model: models/vit").model == str(tmp_path / "models/vit")


@pytest.mark.parametrize("name", ["image_text_model", "part_model", "judge", "llm.text_model"])
def test_so_is_a_helper_models_folder(tmp_path, name):
    assert attrgetter(name)(from_file(tmp_path, f"{name}: models/helper")) == "models/helper"
    (tmp_path / "models/helper").mkdir(parents=True)
    assert attrgetter(name)(from_file(tmp_path, f"{name}: models/helper")) == str(tmp_path / "models/helper")


def test_json_is_read_as_json(tmp_path):
    assert from_file(tmp_path, r'{"domain": "\ud83d\udc26"}', "s.json").domain == "\N{BIRD}"
    with pytest.raises(InputError, match="ncc is set twice"):
        from_file(tmp_path, '{"ncc": 5, "ncc": 6}', "s.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nccc: 5", "no setting nccc. Did you mean ncc"),
        ("sae: {active_unit: 5}", "Did you mean sae.active_units"),
        ("active_units: 5", "Did you mean sae.active_units"),
        ("ncc: 5,5", "ncc is '5,5'"),
        ("ncc: .nan", "ncc is nan"),
        ("recipe: best", "'default' or 'paper'"),
        ("ncc: 5\nncc: 6", "ncc is set twice"),
        ("ncc: 5\nNCC: 6", "ncc is set twice"),
        ("ncc = 5", "must hold settings by name"),
        ("a: &x [1]\nb: *x", "aliases"),
        ("[" * 5000, "cannot be read"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_file(tmp_path, text)


def test_every_setting_is_documented():
    pages = "".join(path.read_text("utf-8") for path in (Path(__file__).parents[3] / "docs").glob("*.md"))
    words = set(re.findall(r"[\w.]*\w", pages))
    names = setting_names(FitSettings)
    leaves = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]

    assert [name for name in leaves if not words & {name, name.partition(".")[2], name.rpartition(".")[2]}] == []
