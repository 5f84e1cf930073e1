"""Fitting again into a folder whose concepts were edited."""

import shutil

import mcbm


def test_a_new_fit_says_which_edits_it_lacks_and_how_to_get_them_back(
    sample_run, sample_data, shared_store, tmp_path, caplog
):
    run = shutil.copytree(sample_run, tmp_path / "shapes")
    banned = mcbm.fit(sample_data, out=run, store=shared_store).concepts[0]
    mcbm.review(run).ban(banned)

    assert banned not in mcbm.fit(sample_data, out=run, store=shared_store).concepts
    assert "lacks your edits" not in caplog.text
    assert banned in mcbm.fit(sample_data, out=run, store=shared_store, baselines=False).concepts
    assert f"lacks your edits: ban {banned!r}" in caplog.text and "--to 1`" in caplog.text
    mcbm.review(run).undo(to=1)
    assert banned not in mcbm.load(run).concepts
