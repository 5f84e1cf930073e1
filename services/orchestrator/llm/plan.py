"""The LLM's tasks for given settings."""

from mcbm.artifacts.concepts import Dictionary
from mcbm.artifacts.data import Features
from mcbm.llm.artifacts import NameEmbeddings, NamingPlan, Trial, UnitNames
from mcbm.llm.settings import OPENAI_URL, GridSettings, LlmSettings
from mcbm.llm.tasks import (
    Llm,
    MergeNames,
    NameWithLlm,
    PlanNaming,
    TryLlm,
)
from mcbm.services.concept_namer.vocabulary.builtin import words_digest
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import Precision, RunSettings
from mcbm.store import Ref, Store

_REASONING_TOKENS = 4000


def llm_of(settings: LlmSettings, trial: Trial | None) -> Llm:
    """Until the trial shows otherwise, the model may need room to reason."""
    assert settings.model is not None
    url, room = settings.url or OPENAI_URL, _REASONING_TOKENS if trial is None or trial.reasons else 0
    return Llm(
        url=url,
        model=settings.model,
        strict=settings.strict,
        attempts=settings.attempts,
        temperature=settings.temperature,
        reasoning_effort=settings.reasoning_effort,
        reasoning_tokens=room if settings.reasoning_tokens is None else settings.reasoning_tokens,
        limit_parameter=settings.limit_parameter or ("max_completion_tokens" if url == OPENAI_URL else "max_tokens"),
    )


def grid_of(settings: LlmSettings, trial: Trial | None) -> GridSettings:
    return settings.grid.model_copy(update={"reference": False}) if trial and trial.one_image else settings.grid


def trial_task(settings: LlmSettings) -> TryLlm:
    images = 2 if settings.labels and settings.grid.reference else 1
    return TryLlm.model_validate({"llm": llm_of(settings, None), "pixels": settings.grid.pixels, "images": images})


def most_named(settings: RunSettings, width: int) -> int:
    """As many units as one autoencoder may have, so that having one for each place does not multiply the bill."""
    return settings.llm.max_units or max(2, int(settings.sae.units_per_feature * width))


def naming_plan_task(
    features: Ref[Features], dictionary: Ref[Dictionary], settings: RunSettings, store: Store
) -> PlanNaming:
    return PlanNaming(
        features=features,
        dictionary=dictionary,
        examples=settings.llm.examples,
        coverage=settings.llm.unit_coverage,
        most=most_named(settings, store.load(features).head_weight.shape[1]),
        seed=settings.seed,
    )


def naming_tasks(
    features: Ref[Features],
    dictionary: Ref[Dictionary],
    plan: NamingPlan,
    llm: Llm,
    settings: RunSettings,
    precision: Precision,
) -> list[NameWithLlm]:
    return [
        NameWithLlm(
            llm=llm,
            features=features,
            dictionary=dictionary,
            examples=shard,
            domain=settings.domain,
            pixels=settings.llm.grid.pixels,
            precision=precision,
            words=words_digest(),
        )
        for shard in plan.shards
    ]


def merging_task(
    dictionary: Ref[Dictionary],
    names: list[Ref[UnitNames]],
    embeddings: Ref[NameEmbeddings] | None,
    settings: RunSettings,
    runner: Runner,
) -> MergeNames:
    """Without the server's `embeddings`, the local text model makes them."""
    return MergeNames(
        dictionary=dictionary,
        names=names,
        embeddings=embeddings or settings.llm.text_model,
        cosine=settings.namer.merge_cosine,
        namer=llm_of(settings.llm, None).model,
        revision=None if embeddings else runner.text_revision(settings.llm.text_model),
    )
