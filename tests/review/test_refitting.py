"""Fitting again into a folder whose concepts were edited."""

from functools import partial

import mcbm


def test_a_new_fit_says_which_edits_it_lacks_and_how_to_get_them_back(sample_data, shared_store, tmp_path, caplog):
    run, banned = tmp_path / "shapes", "red circle"
    fit = partial(mcbm.fit, sample_data, out=run, store=shared_store, baselines=False, head={"curve": [5]})
    assert banned in fit().concepts
    mcbm.review(run).ban(banned)

    assert banned not in fit().concepts
    assert "lacks your edits" not in caplog.text
    assert banned in fit(ncc=4).concepts
    assert f"lacks your edits: ban {banned!r}" in caplog.text and "--to 1`" in caplog.text
    mcbm.review(run).undo(to=1)
    assert banned not in mcbm.load(run).concepts
