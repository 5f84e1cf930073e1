"""A second image-text model as the judge of the names. It is a download of 800 MB."""

import json

import mcbm
from mcbm.progress import Silent
from mcbm.run_folder import RunFolder
from mcbm.services.orchestrator.pipeline import audit
from mcbm.services.review.draft import Draft
from mcbm.settings.run import RunSettings

JUDGE = "google/siglip-base-patch16-224"


def test_another_model_confirms_the_names(small_data, shared_store, tmp_path):
    run, settings = tmp_path / "run", {"store": shared_store, "baselines": False, "head": {"curve": []}}
    cards = mcbm.fit(small_data, out=run, judge=JUDGE, **settings).model.concepts
    metrics = json.loads((run / "metrics.json").read_text())

    assert metrics["names"]["annotators"] == [RunSettings().image_text_model]
    assert {card.judge for card in cards if card.independent} == {JUDGE}
    assert metrics["names"]["verified"] >= 2 and metrics["verdict"]["names"] in ("verified", "partly verified")
    assert f"are confirmed by {JUDGE}." in (run / "report.html").read_text()

    draft = Draft(*RunFolder(run).open_run(), Silent())
    store, labelled = draft.store, draft.labelled()
    named = store.load(labelled.concepts)
    book = store.load(named.phrasebook).model_copy(update={"specialist": True})
    specialist = store.save(named.model_copy(update={"phrasebook": store.save(book)}))
    audits = audit(labelled.model_copy(update={"concepts": specialist}), draft.settings, draft.runner)
    assert {shard.standing for shard in map(store.load, audits) if shard.annotator == JUDGE} == {"lay model"}
