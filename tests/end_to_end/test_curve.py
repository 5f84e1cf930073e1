"""`head.curve` only reports."""

import json

import pytest

import mcbm
from mcbm.run_folder import RunFolder


@pytest.mark.parametrize(("recipe", "ncc"), [("default", 3), ("default", 10), ("paper", 3), ("paper", 10)])
def test_the_curve_does_not_change_the_shipped_model(small_data, tiny, tmp_path, recipe, ncc):
    for name, curve in {"alone": [], "curved": [2, 5, 15]}.items():
        mcbm.fit(small_data, out=tmp_path / name, recipe=recipe, ncc=ncc, **tiny | {"head": {"curve": curve}})
    points = json.loads((tmp_path / "curved/metrics.json").read_bytes())["curve"]

    assert [point["target_ncc"] for point in points] == sorted([2, 5, 15, ncc])
    assert RunFolder(tmp_path / "curved").current() == RunFolder(tmp_path / "alone").current()  # hashes of the models
