"""The contents of metrics.json."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

from mcbm.artifacts.model import ConceptCard, Model
from mcbm.artifacts.run import Run
from mcbm.services.report.verdict import verdict
from mcbm.store import Store


def run_metrics(run: Run, model: Model, store: Store, edits: Sequence[str] = ()) -> dict[str, Any]:
    """`edits` are a reviewer's changes since the fit. The baselines are still those of the fit."""
    concepts, measured = store.load(run.concepts), dict(store.load(run.outcome).metrics)
    influence, classes = measured.pop("influence"), model.head_weight.count_nonzero(0).tolist()
    ranked = sorted((index for index, count in enumerate(classes) if count), key=lambda index: -influence[index])
    used = [model.concepts[index] for index in ranked]
    saw_test = model.black_box == "checkpoint" and "test" in store.field(run.dataset, "made_splits")
    # In release 0.1.0 every concept had a name, and the share was not stored.
    figures = {"named_share": 1.0} | measured["model"]
    metrics = measured | {
        "black_box": measured["black_box"] | {"saw_test": saw_test},
        "model": figures | {"rectified": model.floor is not None, "grounded": model.place is not None},
        "per_concept": [
            {"concept_id": index, "influence": influence[index], "classes": classes[index]}
            | model.concepts[index].model_dump(exclude={"source"})
            for index in ranked
        ],
        "baselines": {name: store.load(figures).values for name, figures in run.baselines.items()},
        "backbone": model.backbone.name,
        "sae": store.field(concepts.dictionary, "health"),
        "names": {
            "namer": concepts.namer,
            "annotators": model.annotators,
            "domains": store.field(concepts.phrasebook, "domains") if concepts.phrasebook else [],
            **_name_counts(used),
            "dropped": dict(Counter(item.cause for item in model.dropped)),
        },
        "settings": run.settings,
        "edits": list(edits),
    }
    if run.llm:
        metrics["llm"] = run.llm
    return metrics | {"verdict": verdict(metrics)}


def _name_counts(used: Sequence[ConceptCard]) -> dict[str, Any]:
    """An unnamed concept claims nothing, so its doubts and its evidence are no part of the names' standing."""
    named, unnamed = ([card for card in used if (card.phrase is not None) == wanted] for wanted in (True, False))
    evidence = [card.evidence for card in named if card.evidence]

    def mean(field: str) -> float | None:
        values = [value for item in evidence if (value := getattr(item, field)) is not None]
        return fmean(values) if values else None

    return {
        "used": len(used),
        "named": len(named),
        "phrases": len({card.phrase for card in named}),
        "unnamed": len(unnamed),
        "withheld": _tally(card.doubts[0] for card in unnamed if card.doubts),
        "weak": sum(card.weak for card in named),
        "verified": sum(card.independent and not card.weak for card in named),
        "judges": dict(Counter(card.judge for card in named if card.independent)),
        "doubts": _tally(doubt for card in named for doubt in card.doubts),
        **{field: mean(field) for field in ("auc", "average_precision", "within_class_auc", "precision")},
    }


def _tally(doubts: Iterable[str]) -> dict[str, int]:
    """Commonest first, without the figures that end each."""
    return dict(Counter(doubt.partition(" (")[0] for doubt in doubts).most_common())
