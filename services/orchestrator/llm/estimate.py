"""What a run will ask of the LLM, counted from the requests that it would send."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch

from mcbm.artifacts.concepts import Concepts
from mcbm.artifacts.labels import Questions
from mcbm.llm import prompts
from mcbm.llm.artifacts import Trial
from mcbm.llm.grids import grid_size, naming_columns
from mcbm.llm.packing import CONCEPTS_PER_SHARD, Page, pack
from mcbm.llm.pages import page_request
from mcbm.llm.requests import Chat, Picture
from mcbm.llm.settings import LlmSettings
from mcbm.llm.usage import Tokens, dollars, image_tokens
from mcbm.services.orchestrator.llm.plan import grid_of, llm_of, trial_task
from mcbm.settings.run import RunSettings
from mcbm.store import Ref, Store

_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_ANSWER, _TOKENS_PER_NAME = 4, 12
_TYPICAL_NAME = "a concept's name"


class Estimate(NamedTuple):
    stage: str
    tokens: Tokens
    at_most: bool = False  # whether fewer calls may do

    def sentence(self, settings: LlmSettings) -> str:
        tokens = self.tokens
        cost = f" and {dollars(tokens.cost(settings.prices))}" if settings.prices else ""
        return (
            f"{self.stage} takes {'at most' if self.at_most else 'about'} {tokens.calls:,} calls, "
            f"{tokens.input + tokens.output:,} tokens{cost}, any stored replies included."
        )


def trial_estimate(settings: LlmSettings) -> Estimate:
    task = trial_task(settings)
    request = prompts.trial([Picture("", task.pixels, task.pixels, bytes)] * task.images)
    return Estimate("The trial call", _tokens(request, _TOKENS_PER_NAME, settings, None))


def naming_estimate(units: int, settings: RunSettings, trial: Trial | None) -> Estimate:
    count = 2 * settings.llm.examples
    columns = naming_columns(count)
    picture = Picture("", *grid_size(count, columns, settings.llm.grid.pixels), bytes)
    request = prompts.naming(
        settings.domain, picture, count // 2, count, columns, [], cropped=settings.recipe == "default"
    )
    return Estimate(f"Naming {units:,} units", _tokens(request, _TOKENS_PER_NAME, settings.llm, trial).scaled(units))


def labelling_estimate(
    shards: Sequence[Ref[Questions]], concepts: Ref[Concepts], settings: RunSettings, trial: Trial | None, store: Store
) -> Estimate:
    count = len(store.load(concepts).concepts)
    tokens = sum((_labelling(store.load(shard), settings, trial) for shard in shards), Tokens())
    return Estimate(f"Labelling {count:,} concepts", tokens, at_most=settings.llm.in_rounds)


def assumed_labelling(concepts: int, settings: RunSettings, trial: Trial | None) -> Estimate:
    """Before any feature exists: every concept gets all the labels that it may."""
    first = settings.llm.rounds.first.values() if settings.llm.in_rounds else [(0, settings.annotator.labels)]
    shared, own = (sum(sizes) for sizes in zip(*first, strict=True))
    owners = torch.arange(CONCEPTS_PER_SHARD)[:, None]
    rows = torch.cat([torch.arange(shared).expand(len(owners), -1), shared + own * owners + torch.arange(own)], dim=1)
    flags = torch.zeros(rows.numel(), dtype=torch.bool)
    shard = Questions(concepts=owners.expand_as(rows).flatten(), rows=rows.flatten(), targeted=flags, random=flags)
    tokens = _labelling(shard, settings, trial).scaled(concepts / CONCEPTS_PER_SHARD)
    return Estimate(f"Labelling {concepts:,} concepts", tokens, at_most=True)


def _labelling(questions: Questions, settings: RunSettings, trial: Trial | None) -> Tokens:
    """A shard's first questions, and all the rounds that may follow them."""
    grid, rounds = grid_of(settings.llm, trial), settings.llm.rounds
    tiles = grid.size**2
    shapes = Counter((len(page.concepts), len(page.rows)) for page in pack(questions, grid, settings.seed))
    if settings.llm.in_rounds:
        for asked in questions.concepts.unique(return_counts=True)[1].tolist():
            for done in range(asked, rounds.labels, rounds.step):
                shown = math.ceil(round(min(rounds.step, rounds.labels - done) * (1 + grid.repeats), 6))
                shapes.update((1, min(tiles, shown - start)) for start in range(0, shown, tiles))
    total, reference = Tokens(), [0] * tiles * grid.reference
    for (concepts, count), calls in shapes.items():
        page = Page([0] * concepts, [0] * count)
        request = page_request(page, reference, [_TYPICAL_NAME], defaultdict(bytes), settings.domain, grid)
        total += _tokens(request, concepts * (count + 1) * _TOKENS_PER_ANSWER, settings.llm, trial).scaled(calls)
    return total


def _tokens(request: Chat, output: int, settings: LlmSettings, trial: Trial | None) -> Tokens:
    """Images are priced by the assumed scheme, scaled to the trial's bill once there is one."""
    billing, side = settings.image_billing, settings.grid.pixels
    images = float(sum(image_tokens(part.width, part.height, billing) for part in request.pictures))
    if trial and trial.image_tokens:
        images *= trial.image_tokens / image_tokens(side, side, billing)
    text = len(request.text(llm_of(settings, trial))) / _CHARACTERS_PER_TOKEN
    return Tokens(calls=1, input=round(images + text), output=output)
