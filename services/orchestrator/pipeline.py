"""The order of the stages, written once for every way of running them. `steps.py` builds each stage's tasks.

A fit enters at `run_pipeline`, a dry run at `name_and_label`, and a reviewer's edit at `build_model`.
"""

from mcbm.artifacts.concepts import Concepts, Dictionary
from mcbm.artifacts.data import Dataset, Features
from mcbm.artifacts.labels import Labels
from mcbm.artifacts.model import ConceptLayer, Figures
from mcbm.artifacts.places import Grounding, inspections_in
from mcbm.artifacts.run import Audit, Labelled, Run, labelled_locally
from mcbm.errors import InputError
from mcbm.llm.tasks import ChooseReferences
from mcbm.services.orchestrator.llm.budget import Budget
from mcbm.services.orchestrator.llm.plan import merging_task, naming_plan_task
from mcbm.services.orchestrator.llm.session import LlmSession
from mcbm.services.orchestrator.local_model import Local, as_judge, fetch_models, with_judge
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.services.orchestrator.steps import NextRound, Steps
from mcbm.settings.run import RunSettings
from mcbm.store import Ref


def run_pipeline(source: Ref[Dataset], settings: RunSettings, runner: Runner, account: str | None = None) -> Ref[Run]:
    """`account` names the ledger that the LLM's budget is counted in. By default, a data set's runs share one."""
    fetch_models(settings, runner)  # first, so that a failed download wastes no work
    budget = Budget(settings.llm, runner, account or source.digest)
    return build_model(name_and_label(source, settings, runner, budget), settings, runner)


def name_and_label(source: Ref[Dataset], settings: RunSettings, runner: Runner, budget: Budget) -> Labelled:
    """From images to labelled concepts."""
    if settings.llm.names and runner.store.field(source, "vocabulary") is not None:
        raise InputError("--vocabulary is for the local namer. Leave it out, or set llm.use to `labels`.")
    if settings.llm.model is None and settings.recipe == "paper":
        runner.progress.note("The paper names and labels with an LLM. Without --llm, the local model does both.")
    llm = LlmSession(settings, runner, budget) if settings.llm.model else None  # its trial call finds a bad key early
    steps = Steps(settings, runner)

    features, dictionary = find_units(source, settings, runner)
    local = inspect(source, features, settings, runner) if settings.recipe == "default" else None

    if llm and settings.llm.names:
        concepts = name_with_llm(features, dictionary, llm)
    else:
        local = local or embed(source, features, settings, runner)
        concepts = steps.name_locally(features, dictionary, local)

    if llm and settings.llm.labels:
        labels = label_with_llm(features, concepts, llm)
    else:
        local = local or embed(source, features, settings, runner)
        if settings.llm.names:
            concepts = steps.find_siblings(concepts, local)
        if local.inspections:
            labels = label_by_name(features, concepts, local, runner)
        else:
            labels = steps.label_locally(steps.choose_images(features, concepts), concepts, local)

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
    outcome = Steps(settings, runner).train_head(labelled.features, layer)
    if baselines is None:
        baselines = measure_baselines(labelled, layer, settings, runner) if settings.baselines else {}
    fields = {name: getattr(labelled, name) for name in Labelled.model_fields}
    return runner.store.save(Run(**fields, layer=layer, outcome=outcome, baselines=baselines))


def find_units(source: Ref[Dataset], settings: RunSettings, runner: Runner) -> tuple[Ref[Features], Ref[Dictionary]]:
    """In the default recipe, the features are gathered again at each place, and every unit reads one of those."""
    steps = Steps(settings, runner)
    features = steps.assemble(source, steps.extract(source))
    if settings.recipe == "default":
        grounding = steps.ground(source, features, like=None)
        locator = steps.train_locator(features, steps.inspect(features, grounding))
        features = steps.assemble_places(features, grounding, locator, steps.pool(source, locator))
    return features, steps.train_sae(features)


# The local model


def inspect(
    source: Ref[Dataset],
    features: Ref[Features],
    settings: RunSettings,
    runner: Runner,
    like: Ref[Grounding] | None = None,
) -> Local:
    """The default recipe's view: the phrases that suit the images, and what is seen at each place in a sample."""
    steps = Steps(settings, runner)
    return steps.inspect(features, steps.ground(source, features, like))


def embed(source: Ref[Dataset], features: Ref[Features], settings: RunSettings, runner: Runner) -> Local:
    """The paper recipe's view: every image, and the phrases that suit them."""
    steps = Steps(settings, runner)
    return steps.choose_phrases(source, features, steps.embed(features))


def label_by_name(features: Ref[Features], concepts: Ref[Concepts], local: Local, runner: Runner) -> list[Ref[Labels]]:
    """Every concept, on a random sample of images."""
    steps = Steps(RunSettings(), runner)  # no setting bears on these
    return _answer(steps.ask_about_all(features, concepts, local), local, steps)


def _answer(asked: Audit, local: Local, steps: Steps) -> list[Ref[Labels]]:
    return steps.label_locally(asked.shards, steps.find_siblings(asked.concepts, local), local)


def _own_model(labelled: Labelled, settings: RunSettings, runner: Runner) -> Local:
    """The run's local model. Its places are the stored ones, since the run's features were gathered at those."""
    if seen := inspections_in(labelled.embeddings):
        book = runner.store.load(runner.store.load(seen).grounding).phrasebook
        return Local(runner.image_text_model(settings), seen, book)
    return embed(labelled.dataset, labelled.features, settings, runner)


# An LLM


def name_with_llm(features: Ref[Features], dictionary: Ref[Dictionary], llm: LlmSession) -> Ref[Concepts]:
    settings, runner = llm.settings, llm.runner
    plan = runner.run(naming_plan_task(features, dictionary, settings, runner.store))
    names = llm.name(features, dictionary, plan)
    embeddings = llm.embed(names, model) if (model := settings.llm.embedding_model) else None
    return runner.run(merging_task(dictionary, names, embeddings, settings, runner))


def label_with_llm(features: Ref[Features], concepts: Ref[Concepts], llm: LlmSession) -> list[Ref[Labels]]:
    steps = Steps(llm.settings, llm.runner)
    shards, references = steps.first_questions(features, concepts), None
    if shards and llm.grid.reference:
        references = llm.runner.run(ChooseReferences(features=features, concepts=concepts, count=llm.grid.size**2))
    llm.announce(shards, concepts)
    groups = [[labels] for labels in llm.label(shards, features, concepts, references)]

    # Each group of concepts goes round, from its labels so far to new questions, until it has none.
    going: dict[int, NextRound | None] = dict.fromkeys(range(len(groups)) if llm.settings.llm.in_rounds else ())
    while going and (rounds := steps.plan_round(features, groups, going)):
        answers = llm.label([item.questions for item in rounds.values()], features, concepts, references)
        for group, labels in zip(rounds, answers, strict=True):
            groups[group].append(labels)
        going = dict(rounds)
    return [labels for group in groups for labels in group]


# Audits, the concept layer and the baselines


def train_layer(labelled: Labelled, settings: RunSettings, runner: Runner) -> Ref[ConceptLayer]:
    audits = audit(labelled, settings, runner)
    return Steps(settings, runner).train_layer(labelled.features, labelled.concepts, labelled.labels, audits)


def audit(labelled: Labelled, settings: RunSettings, runner: Runner) -> list[Ref[Labels]]:
    """The local model's answers about the names that are due, and a second model's about all."""
    steps, source, features, audits = Steps(settings, runner), labelled.dataset, labelled.features, []
    if (due := steps.ask_about_due(labelled)).shards:
        audits += _answer(due, _own_model(labelled, settings, runner), steps)
    if settings.judge:
        if seen := inspections_in(labelled.embeddings):
            second = inspect(source, features, with_judge(settings), runner, like=runner.store.load(seen).grounding)
        else:
            second = embed(source, features, with_judge(settings), runner)
        audits += label_by_name(features, labelled.concepts, as_judge(second, labelled, runner.store), runner)
    return audits


def measure_baselines(
    labelled: Labelled, layer: Ref[ConceptLayer], settings: RunSettings, runner: Runner
) -> dict[str, Ref[Figures]]:
    """What the same head reaches where the names mean nothing."""
    drawn = random_names(labelled, layer, settings, runner)
    return Steps(settings, runner).measure_baselines(labelled.features, layer, drawn)


def random_names(
    labelled: Labelled, layer: Ref[ConceptLayer], settings: RunSettings, runner: Runner
) -> Ref[ConceptLayer] | None:
    """Detectors for as many random phrases as `layer` has of its own. None where that baseline is not due."""
    count = sum(card.unit is None for card in runner.store.load(layer).concepts)
    if not count or not (settings.random_names or labelled_locally(labelled.concepts, labelled.labels, runner.store)):
        return None
    steps, features, local = Steps(settings, runner), labelled.features, _own_model(labelled, settings, runner)
    drawn = steps.draw_names(labelled, count, local)
    return steps.train_layer(features, drawn, label_by_name(features, drawn, local, runner), audits=None)
