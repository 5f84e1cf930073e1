import json
import subprocess
import sys
import zipfile

import pytest
from PIL import Image
from typer.testing import CliRunner

from mcbm.errors import InputError
from mcbm.services.cli.main import app
from tests.inference.live import assert_same, publish_changed


def mcbm(*arguments, **options):
    return CliRunner(**options).invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_explain_prints_pythons_answer(sample_run, predictor, paths):
    expected = predictor.explain(paths[0], top_k=2, tau=0.5, scores=True, set={0: False}, versus="golf")

    result = mcbm(
        "explain",
        sample_run,
        paths[0],
        "--json",
        "--top-k=2",
        "--tau=.5",
        "--scores",
        "--set=0=absent",
        "--versus=golf",
    )

    assert_same(json.loads(result.stdout), json.loads(expected.to_json()))


def test_the_terminal_shows_interventions_contrasts_and_weak_names_in_any_encoding(
    sample_run, predictor, paths, tmp_path
):
    cards = [card.model_copy(update={"name": f"é{card.name}\x1b", "weak": True}) for card in predictor.model.concepts]
    run = publish_changed(sample_run, tmp_path / "run", concepts=cards)
    everything = [f"--set={index}=present" for index in range(len(cards))]

    shown = mcbm("explain", run, paths[0], "--versus=golf", *everything, charset="ascii", env={"COLUMNS": "200"}).stdout

    for expected in ("set present, weak name", "rather than golf", "Without that: alfa", "= margin"):
        assert expected in shown
    assert "\x1b" not in shown


def test_pictures_are_saved_and_namesakes_are_kept_apart(sample_run, paths, tmp_path):
    result = mcbm(
        "explain", sample_run, *paths[:2], "--json", "--heat-maps", tmp_path / "h", "--examples", tmp_path / "e"
    )

    answers = [json.loads(line) for line in result.stdout.splitlines()]
    listed = [answer["predictions"][0]["contributions"] for answer in answers]
    for folder, answer, contributions in zip(("000", "000-2"), answers, listed, strict=True):
        files = list((tmp_path / "h" / folder).iterdir())
        lit = {item["concept_id"] for item in answer["heat_maps"] if any(item["values"])}
        assert {int(file.name.split("-")[0]) for file in files} == lit & {c["concept_id"] for c in contributions}
        assert {Image.open(file).size for file in files} == {(224, 224)}
    assert len(list(tmp_path.glob("e/*/1.jpg"))) == len({c["name"] for contributions in listed for c in contributions})


def test_a_bad_file_is_reported_and_the_rest_are_explained(sample_run, paths, tmp_path):
    (tmp_path / "notes.jpg").write_text("Dear diary")

    result = mcbm("explain", sample_run, tmp_path, paths[0], "--json")

    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 1)
    assert "notes.jpg: The file is not an image" in result.stderr


def test_explain_loads_no_heavy_library_and_is_quiet_when_its_pipe_closes(sample_run, sample_data):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "mcbm.services.cli",
        "explain",
        sample_run,
        sample_data,
        "--json",
    ]
    script = '"$@" | head -n 1'

    done = subprocess.run(["sh", "-c", script, "sh", *command], capture_output=True, text=True, check=True, timeout=120)

    assert json.loads(done.stdout)["model"] == "shapes"
    assert all(line.startswith("import time:") for line in done.stderr.splitlines())
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported
    assert not imported & {"timm", "transformers", "fastapi", "grpc", "sklearn", "torchvision"}


def test_serving_other_machines_needs_a_key_or_an_opt_out(tmp_path, monkeypatch):
    monkeypatch.delenv("MCBM_API_KEY", raising=False)

    with pytest.raises(InputError, match="MCBM_API_KEY"):
        mcbm("serve", tmp_path, "--host", "0.0.0.0")  # The folder is no run, so nothing could listen in any case.


def test_a_bad_variable_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("MCBM_GRPC_PORT", "many")

    with pytest.raises(InputError, match="--grpc-port or MCBM_GRPC_PORT"):
        mcbm("serve", tmp_path)


def test_an_archive_holds_the_current_model_and_nothing_else(sample_run, tmp_path):
    run = publish_changed(sample_run, tmp_path / "my run", tau=0.5)
    publish_changed(sample_run, run)

    path = mcbm("export", run, "--format", "torchserve").stdout.strip()

    assert path == str(run / "my_run.mar")
    with zipfile.ZipFile(path) as archive:
        objects = [name for name in archive.namelist() if name.startswith("objects/") and "." in name]
        # The backbone and the locator, the manifest, and the tensors.
        assert sorted(name.rpartition(".")[2] for name in objects) == ["bin", "bin", "json", "safetensors"]
        assert json.loads(archive.read(next(name for name in objects if name.endswith("json"))))["fields"]["tau"] != 0.5
