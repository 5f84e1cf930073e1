"""The order of the stages, written once for every way of running them.

A fit enters at `run_pipeline`, a dry run at `name_and_label`, and a reviewer's edit at `build_model`.
"""

from collections.abc import Sequence
from functools import partial

from mcbm.artifacts.concepts import Concepts, Dictionary
from mcbm.artifacts.data import Dataset, Features
from mcbm.artifacts.labels import Labels, Questions
from mcbm.artifacts.model import ConceptLayer, Figures
from mcbm.artifacts.places import Grounding, Inspections, inspections_in
from mcbm.artifacts.run import Audit, Labelled, Run, labelled_locally
from mcbm.artifacts.shards import ShardedMatrix, by_shard, photo_shards
from mcbm.errors import InputError
from mcbm.llm.artifacts import Round
from mcbm.llm.tasks import ChooseFirstRound, ChooseReferences, PlanRound, SplitQuestions
from mcbm.sampling import inspected_sample
from mcbm.services.concept_namer.vocabulary.builtin import vocabulary_digest, words_digest
from mcbm.services.orchestrator.llm.budget import Budget
from mcbm.services.orchestrator.llm.plan import merging_task, naming_plan_task
from mcbm.services.orchestrator.llm.session import LlmSession
from mcbm.services.orchestrator.local_model import Local, as_judge, with_judge
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.store import Ref
from mcbm.tasks import (
    Assemble,
    AssemblePlaces,
    ChooseImages,
    ChoosePhrases,
    DrawNames,
    Embed,
    Extract,
    FindSiblings,
    GroundPhrases,
    Inspect,
    LabelLocally,
    MeasureBaseline,
    NameByPlace,
    NameLocally,
    PlanAudit,
    Pool,
    TrainHead,
    TrainLayer,
    TrainLocator,
    TrainSae,
)


def run_pipeline(source: Ref[Dataset], settings: RunSettings, runner: Runner, account: str | None = None) -> Ref[Run]:
    """`account` names the ledger that the LLM's budget is counted in. By default, a data set's runs share one."""
    # These come first, so that a failed download wastes no work.
    if settings.recipe == "default":
        runner.part_model(settings)
    if settings.recipe == "default" or not (settings.llm.names and settings.llm.labels):
        runner.image_text_model(settings)
    if settings.judge:
        runner.image_text_model(with_judge(settings))
    budget = Budget(settings.llm, runner, account or source.digest)
    return build_model(name_and_label(source, settings, runner, budget), settings, runner)


def name_and_label(source: Ref[Dataset], settings: RunSettings, runner: Runner, budget: Budget) -> Labelled:
    """From images to labelled concepts."""
    if settings.llm.names and runner.store.field(source, "vocabulary") is not None:
        raise InputError("--vocabulary is for the local namer. Leave it out, or set llm.use to `labels`.")
    if settings.llm.model is None and settings.recipe == "paper":
        runner.progress.note("The paper names and labels with an LLM. Without --llm, the local model does both.")
    llm = LlmSession(settings, runner, budget) if settings.llm.model else None  # its trial call finds a bad key early

    features, local = extract(source, settings, runner), None
    if settings.recipe == "default":
        local = inspect(source, features, settings, runner)
        features = pool_places(source, features, local, settings, runner)
    precision = runner.precision(settings)
    dictionary = runner.run(TrainSae(features=features, settings=settings.sae, seed=settings.seed, precision=precision))

    if llm and settings.llm.names:
        concepts = name_with_llm(features, dictionary, llm)
    else:
        local = local or embed(source, features, settings, runner)
        concepts = name_locally(features, dictionary, local, settings, runner)

    if llm and settings.llm.labels:
        labels = label_with_llm(features, concepts, llm)
    else:
        local = local or embed(source, features, settings, runner)
        if settings.llm.names:
            concepts = find_siblings(concepts, local, runner)
        if local.inspections:
            labels = label_by_name(features, concepts, local, runner)
        else:
            task = ChooseImages(features=features, concepts=concepts, settings=settings.annotator, seed=settings.seed)
            labels = label_locally(runner.store.load(runner.run(task)).shards, concepts, local, runner)

    return Labelled(
        settings=settings.model_dump(mode="json"),
        dataset=source,
        features=features,
        embeddings=local.embeddings if local else None,
        concepts=concepts,
        labels=labels,
        llm=llm.summary(features, concepts) if llm else None,
    )


def build_model(
    labelled: Labelled, settings: RunSettings, runner: Runner, baselines: dict[str, Ref[Figures]] | None = None
) -> Ref[Run]:
    """From labelled concepts to a model. `baselines` are those of an earlier version, which an edit keeps."""
    layer = train_layer(labelled, settings, runner)
    outcome = runner.run(
        TrainHead(
            features=labelled.features,
            layer=layer,
            ncc=settings.ncc,
            precision=runner.precision(settings),
            settings=settings.head,
            seed=settings.seed,
        )
    )
    if baselines is None:
        baselines = measure_baselines(labelled, layer, settings, runner) if settings.baselines else {}
    fields = {name: getattr(labelled, name) for name in Labelled.model_fields}
    return runner.store.save(Run(**fields, layer=layer, outcome=outcome, baselines=baselines))


def extract(source: Ref[Dataset], settings: RunSettings, runner: Runner) -> Ref[Features]:
    dataset, precision = runner.store.load(source), runner.precision(settings)
    shards = photo_shards(dataset.photos["digest"].to_pylist())
    extracted = runner.map([Extract(photos=shard, backbone=dataset.backbone, precision=precision) for shard in shards])
    features = runner.run(Assemble(dataset=source, shards=extracted))
    found = runner.store.load(features)
    for name, reason in found.skipped.items():
        runner.progress.note(f"Skipped {name}: {reason}")
    for name, twin in found.repeats.items():
        runner.progress.note(f"Moved {name} to the split of {twin}, which has the same pixels.")
    return features


# The default recipe's places


def inspect(
    source: Ref[Dataset],
    features: Ref[Features],
    settings: RunSettings,
    runner: Runner,
    like: Ref[Grounding] | None = None,
) -> Local:
    """The phrases that suit the images, their parts, and what is seen at each in a sample."""
    store, model, part_model = runner.store, runner.image_text_model(settings), runner.part_model(settings)
    found = store.load(features)
    grounding = runner.run(
        GroundPhrases(
            thumbnails=store.save(found.thumbnails),
            rows=found.rows("train", GroundPhrases.images).tolist(),
            classes=found.classes,
            domain=settings.domain,
            vocabulary=store.field(source, "vocabulary"),
            model=model,
            part_model=part_model,
            builtin=vocabulary_digest(),
            like=like,
        )
    )
    grounded, sample = store.load(grounding), inspected_sample(found, settings.annotator.random_labels)
    shards = list(by_shard(found.thumbnails.sizes, sample))
    task = partial(Inspect, finder=grounded.finder, model=model, part_model=part_model)
    seen = runner.map(
        [task(thumbnails=found.thumbnails.shards[shard], offsets=offsets) for shard, _, offsets in shards]
    )
    inspections = Inspections(grounding=grounding, shards=seen, rows=[rows for _, rows, _ in shards])
    return Local(model, store.save(inspections), grounded.phrasebook)


def pool_places(
    source: Ref[Dataset], features: Ref[Features], local: Local, settings: RunSettings, runner: Runner
) -> Ref[Features]:
    """The same features, and beside them the backbone's own at each place."""
    assert local.inspections is not None
    store, precision = runner.store, runner.precision(settings)
    locator = runner.run(TrainLocator(features=features, inspections=local.inspections, precision=precision))
    dataset = store.load(source)
    backbone, shards = dataset.backbone, photo_shards(dataset.photos["digest"].to_pylist())
    pooled = runner.map(
        [Pool(photos=shard, backbone=backbone, locator=locator, precision=precision) for shard in shards]
    )
    grounding = store.load(local.inspections).grounding
    return runner.run(AssemblePlaces(features=features, grounding=grounding, locator=locator, shards=pooled))


# Naming and labelling with the local model


def embed(source: Ref[Dataset], features: Ref[Features], settings: RunSettings, runner: Runner) -> Local:
    """The images, and the phrases that suit them. What the run has embedded before comes from the store."""
    model, thumbnails = runner.image_text_model(settings), runner.store.load(features).thumbnails
    shards = runner.map([Embed(thumbnails=shard, model=model) for shard in thumbnails.shards])
    embeddings = runner.store.save(ShardedMatrix(shards=shards, sizes=thumbnails.sizes))
    task = ChoosePhrases(
        features=features,
        embeddings=embeddings,
        domain=settings.domain,
        vocabulary=runner.store.field(source, "vocabulary"),
        model=model,
        builtin=vocabulary_digest(),
    )
    return Local(model, embeddings, runner.run(task))


def name_locally(
    features: Ref[Features], dictionary: Ref[Dictionary], local: Local, settings: RunSettings, runner: Runner
) -> Ref[Concepts]:
    namer, seed = settings.namer, settings.seed
    if seen := local.inspections:
        return runner.run(NameByPlace(features=features, inspections=seen, dictionary=dictionary, settings=namer))
    return runner.run(
        NameLocally(features=features, dictionary=dictionary, settings=namer, seed=seed, **local._asdict())
    )


def find_siblings(concepts: Ref[Concepts], local: Local, runner: Runner) -> Ref[Concepts]:
    task = FindSiblings(concepts=concepts, phrasebook=local.phrasebook, model=local.model, words=words_digest())
    return runner.run(task)


def label_locally(
    shards: Sequence[Ref[Questions]], concepts: Ref[Concepts], local: Local, runner: Runner
) -> list[Ref[Labels]]:
    return runner.map(
        [LabelLocally(questions=shard, concepts=concepts, embeddings=local.embeddings) for shard in shards]
    )


# Naming and labelling with an LLM


def name_with_llm(features: Ref[Features], dictionary: Ref[Dictionary], llm: LlmSession) -> Ref[Concepts]:
    settings, runner = llm.settings, llm.runner
    plan = runner.run(naming_plan_task(features, dictionary, settings))
    names = llm.name(features, dictionary, plan)
    embeddings = llm.embed(names, model) if (model := settings.llm.embedding_model) else None
    return runner.run(merging_task(dictionary, names, embeddings, settings, runner))


def label_with_llm(features: Ref[Features], concepts: Ref[Concepts], llm: LlmSession) -> list[Ref[Labels]]:
    settings, runner = llm.settings, llm.runner
    shards, references = first_questions(features, concepts, settings, runner), None
    if llm.grid.reference:
        references = runner.run(ChooseReferences(features=features, concepts=concepts, count=llm.grid.size**2))
    llm.announce(shards, concepts)
    groups = [[labels] for labels in llm.label(shards, features, concepts, references)]

    # Each group of concepts goes round, from its labels so far to new questions, until it has none.
    going: dict[int, Ref[Round] | None] = dict.fromkeys(range(len(groups)) if settings.llm.in_rounds else ())
    plan_round = partial(PlanRound, features=features, settings=settings.llm.rounds, layer=settings.layer)
    while going:
        plans = runner.map([plan_round(labels=groups[group], previous=last) for group, last in going.items()])
        wanted = {plan: questions for plan in plans if (questions := runner.store.load(plan).questions)}
        going = {group: plan for group, plan in zip(going, plans, strict=True) if plan in wanted}
        for group, labels in zip(going, llm.label(list(wanted.values()), features, concepts, references), strict=True):
            groups[group].append(labels)
    return [labels for group in groups for labels in group]


def first_questions(
    features: Ref[Features], concepts: Ref[Concepts], settings: RunSettings, runner: Runner
) -> list[Ref[Questions]]:
    """The first round, or the paper's whole sample."""
    rounds, seed = settings.llm.rounds, settings.seed
    if settings.llm.in_rounds:
        chosen = runner.run(ChooseFirstRound(features=features, concepts=concepts, settings=rounds, seed=seed))
    else:
        # The local annotator's thousands of random labels are free. Here they would not be.
        sample = settings.annotator.model_copy(update={"random_labels": 0})
        whole = runner.run(ChooseImages(features=features, concepts=concepts, settings=sample, seed=seed))
        chosen = runner.run(SplitQuestions(questionnaire=whole))
    return runner.store.load(chosen).shards


# Audits, the concept layer and the baselines


def train_layer(labelled: Labelled, settings: RunSettings, runner: Runner) -> Ref[ConceptLayer]:
    features, concepts, labels = labelled.features, labelled.concepts, labelled.labels
    audits = audit(labelled, settings, runner)
    return runner.run(
        TrainLayer(features=features, concepts=concepts, labels=labels, audits=audits, settings=settings.layer)
    )


def audit(labelled: Labelled, settings: RunSettings, runner: Runner) -> list[Ref[Labels]]:
    """The local model's answers about the names that are due, and a second model's about all."""
    features, concepts, seen, audits = labelled.features, labelled.concepts, inspections_in(labelled.embeddings), []
    task = PlanAudit(features=features, concepts=concepts, labels=labelled.labels, everything=False, inspections=seen)
    if runner.store.load(due := runner.run(task)).shards:
        audits += _answer(due, _own_model(labelled, settings, runner), runner)
    if settings.judge:
        if seen:
            second = inspect(
                labelled.dataset, features, with_judge(settings), runner, runner.store.load(seen).grounding
            )
        else:
            second = embed(labelled.dataset, features, with_judge(settings), runner)
        audits += label_by_name(features, concepts, as_judge(second, labelled, runner.store), runner)
    return audits


def _own_model(labelled: Labelled, settings: RunSettings, runner: Runner) -> Local:
    """The run's local model. Its places are the stored ones, since the run's features were gathered at those."""
    if seen := inspections_in(labelled.embeddings):
        book = runner.store.load(runner.store.load(seen).grounding).phrasebook
        return Local(runner.image_text_model(settings), seen, book)
    return embed(labelled.dataset, labelled.features, settings, runner)


def label_by_name(features: Ref[Features], concepts: Ref[Concepts], local: Local, runner: Runner) -> list[Ref[Labels]]:
    """Every concept, on a random sample of images."""
    task = PlanAudit(features=features, concepts=concepts, labels=[], everything=True, inspections=local.inspections)
    return _answer(runner.run(task), local, runner)


def _answer(plan: Ref[Audit], local: Local, runner: Runner) -> list[Ref[Labels]]:
    asked = runner.store.load(plan)
    return label_locally(asked.shards, find_siblings(asked.concepts, local, runner), local, runner)


def measure_baselines(
    labelled: Labelled, layer: Ref[ConceptLayer], settings: RunSettings, runner: Runner
) -> dict[str, Ref[Figures]]:
    """What the same head reaches where the names mean nothing."""
    measure = partial(
        MeasureBaseline, features=labelled.features, ncc=settings.ncc, settings=settings.head, seed=settings.seed
    )
    tasks = {"random_layer": measure(layer=layer, randomise=True)}
    count = sum(card.unit is None for card in runner.store.load(layer).concepts)
    if count and (settings.random_names or labelled_locally(labelled.concepts, labelled.labels, runner.store)):
        tasks["random_names"] = measure(layer=_random_names(labelled, count, settings, runner), randomise=False)
    return dict(zip(tasks, runner.map(list(tasks.values())), strict=True))


def _random_names(labelled: Labelled, count: int, settings: RunSettings, runner: Runner) -> Ref[ConceptLayer]:
    features, local = labelled.features, _own_model(labelled, settings, runner)
    drawn = runner.run(
        DrawNames(
            features=features,
            embeddings=local.embeddings,
            phrasebook=local.phrasebook,
            concepts=labelled.concepts,
            count=count,
            seed=settings.seed,
        )
    )
    labels = label_by_name(features, drawn, local, runner)
    unchecked = settings.layer.model_copy(update={"drop_failed": False})
    return runner.run(TrainLayer(features=features, concepts=drawn, labels=labels, audits=[], settings=unchecked))
