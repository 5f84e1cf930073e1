"""`mcbm fit --dry-run`: the calls, tokens and cost of a run, with nothing sent."""

from typing import Any, NamedTuple

from mcbm.artifacts.concepts import Concept, Concepts, Dictionary
from mcbm.artifacts.data import Dataset, Features
from mcbm.llm.artifacts import NameEmbeddings, NamingPlan, Trial
from mcbm.llm.ledger import Account
from mcbm.llm.tasks import P, PaidTask
from mcbm.llm.usage import Tokens
from mcbm.services.orchestrator.llm import estimate as estimating
from mcbm.services.orchestrator.llm import plan as llm_plan
from mcbm.services.orchestrator.llm.estimate import Estimate
from mcbm.services.orchestrator.pipeline import extraction_tasks, find_units
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.store import Ref, Store

_QUICK = 5000  # images, up to which finding the units takes a minute or two, and the real run reuses them


class Forecast(NamedTuple):
    estimates: list[Estimate]
    assumptions: list[str]
    spent: float  # US dollars, by earlier starts of this run
    per_concept: Tokens | None  # of labelling, while it is unknown how many names will merge


def forecast(source: Ref[Dataset], settings: RunSettings, runner: Runner, account: str) -> Forecast:
    store, llm = runner.store, settings.llm
    dataset = store.load(source)
    tried = _finished(llm_plan.trial_task(llm), store)
    trial = store.load(tried) if tried else None
    estimates = [estimating.trial_estimate(llm)]
    assumptions = ["Every question is answered the first time, with no reasoning tokens and no discount for caching."]
    if trial is None or trial.image_tokens is None:
        assumptions.append(f"Images are billed by {llm.image_billing} (llm.image_billing). Models differ widely.")

    extracted = all(store.find(task.key) for task in extraction_tasks(dataset, runner.precision(settings)))
    if extracted or len(dataset.photos) <= _QUICK:
        features, dictionary = find_units(source, settings, runner)
        plan = store.load(runner.run(llm_plan.naming_plan_task(features, dictionary, settings)))
        units = [unit for shard in plan.shards for unit in store.load(shard).units]
        if not llm.names:  # the local namer skips none
            units = list(range(len(store.load(dictionary).decoder)))
        count, labelling, merged = len(units), None, False
        if llm.labels:
            concepts = _stored_concepts(features, dictionary, plan, trial, settings, runner) if llm.names else None
            merged = concepts is not None
            if concepts is None:
                unmerged = [Concept(name=f"unit {unit}", units=[unit]) for unit in units]
                concepts = store.save(Concepts(concepts=unmerged, dictionary=dictionary, namer=""))
                assumptions.append("Each unit gets a name of its own. Units that share one are labelled only once.")
            shards = llm_plan.first_questions(features, concepts, settings, runner)
            labelling = estimating.labelling_estimate(shards, concepts, settings, trial, store)
            labelling = labelling._replace(at_most=labelling.at_most or not merged)
    else:
        count, merged = int(settings.sae.units_per_feature * store.load(dataset.backbone).spec.width), False
        labelling = estimating.assumed_labelling(count, settings, trial) if llm.labels else None
        assumptions.append(
            "No features are stored yet, so every possible unit is counted as a concept. Pruning and merging will "
            "leave fewer."
        )
    estimates += [estimating.naming_estimate(count, settings, trial)] if llm.names else []
    estimates += [labelling] if labelling else []
    each = labelling.tokens.scaled(1 / count) if labelling and count > 1 and not merged else None
    return Forecast(estimates, assumptions, Account(store.blobs, account, llm.prices).peek(), each)


def _stored_concepts(
    features: Ref[Features],
    dictionary: Ref[Dictionary],
    plan: NamingPlan,
    trial: Trial | None,
    settings: RunSettings,
    runner: Runner,
) -> Ref[Concepts] | None:
    store, llm = runner.store, llm_plan.llm_of(settings.llm, trial)
    tasks = llm_plan.naming_tasks(features, dictionary, plan, llm, settings, runner.precision(settings))
    if len(names := [ref for task in tasks if (ref := _finished(task, store))]) < len(tasks):
        return None
    embeddings: Ref[NameEmbeddings] | str | None = settings.llm.text_model
    if settings.llm.embedding_model:
        texts = [item.name for ref in names for item in store.load(ref).names]
        embeddings = _finished(llm_plan.embedding_task(texts, llm, settings.llm.embedding_model), store)
    return store.find(llm_plan.merging_task(dictionary, names, embeddings, llm, settings).key) if embeddings else None


def _finished(task: PaidTask[P], store: Store) -> Ref[Any] | None:
    while (ref := store.find(task.key)) is not None and store.load(ref).needs is not None:
        task = task.model_copy(update={"part": task.part + 1})
    return ref
