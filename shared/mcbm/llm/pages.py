"""From a page of questions to its request. Labelling, estimating and showing a label's grids all go through here."""

from collections.abc import Mapping, Sequence

import torch

from mcbm.artifacts.data import Features
from mcbm.llm import prompts
from mcbm.llm.grids import grid
from mcbm.llm.packing import Page
from mcbm.llm.requests import Chat
from mcbm.llm.settings import GridSettings
from mcbm.store import Store


def thumbnails(features: Features, rows: set[int], store: Store) -> dict[int, bytes]:
    ordered = sorted(rows)
    return dict(zip(ordered, features.thumbnails.jpegs(store, torch.tensor(ordered)), strict=True))


def page_request(
    page: Page,
    reference: Sequence[int],
    names: Sequence[str],
    jpegs: Mapping[int, bytes],
    domain: str | None,
    settings: GridSettings,
) -> Chat:
    size, pixels = settings.size, settings.pixels
    tiles = grid([jpegs[row] for row in page.rows], size, pixels)
    examples = grid([jpegs[row] for row in reference], size, pixels, numbered=False) if reference else None
    return prompts.labelling([names[index] for index in page.concepts], domain, tiles, len(page.rows), size, examples)
