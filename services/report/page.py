"""Gather each section's contents and fill the templates."""

import base64
import hashlib
from importlib.metadata import version
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mcbm.artifacts.model import Gallery, Model
from mcbm.artifacts.run import Run
from mcbm.llm.usage import dollars
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.render import wording
from mcbm.services.inference.render.colours import STYLESHEET
from mcbm.services.report import accuracy, charts, concepts, provenance, worked
from mcbm.store import Store

# Lists that grow with the run stop at these lengths, and the page says so where one does.
_MOST_CLASSES, _MOST_CONCEPTS, _MOST_SKIPPED = 1000, 3000, 50


def render(name: str, key: str, run: Run, model: Model, gallery: Gallery, metrics: dict[str, Any], store: Store) -> str:
    """The whole page. It only reads from `store`, and no shard twice."""
    features, predictor = store.load(run.features), Predictor(model, name)
    sample = worked.take_sample(features, model, store)
    style = STYLESHEET + files(__package__).joinpath("templates/style.css").read_text("utf-8")
    return (
        _environment()
        .get_template("report.html")
        .render(
            name=predictor.name,
            key=key,
            version=version("mcbm"),
            style=Markup(style),
            style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
            metrics=metrics,
            model=model,
            contenders=accuracy.contenders(metrics),
            curve=charts.accuracy_curve(metrics),
            has_lengths=charts.has_lengths(metrics),
            calibration=charts.calibration(metrics),
            classes=accuracy.class_rows(metrics, model, _MOST_CLASSES),
            concepts=concepts.catalogue(predictor, gallery, metrics["per_concept"][:_MOST_CONCEPTS]),
            dropped=model.dropped[:_MOST_CONCEPTS],
            sample=sample,
            cases=worked.cases(sample, features, predictor, store),
            features=features,
            skipped=list(features.skipped.items())[:_MOST_SKIPPED],
            made_splits=store.field(run.dataset, "made_splits"),
            data_digest=provenance.data_digest(features),
            model_digest=store.load(run.outcome).model.digest,
            settings=provenance.flatten(metrics["settings"]),
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "share": "{:.1%}".format,
        "thousands": "{:,}".format,
        "figure": lambda value: "–" if value is None else f"{value:.2f}",
        "signed": lambda value: f"{value:+.2f}".replace("-", "−"),
        "probability": wording.percent,
        "dollars": dollars,
    }
    environment.globals["wording"] = wording
    return environment
