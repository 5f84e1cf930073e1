"""Label with a multimodal LLM."""

import re
from collections import Counter, defaultdict
from functools import cache, partial

import torch
from PIL import Image

from mcbm.artifacts.labels import UNLABELLED, Labels
from mcbm.context import Context
from mcbm.errors import InputError, McbmError
from mcbm.llm import prompts
from mcbm.llm.artifacts import Answers, AskedGrid, Trial
from mcbm.llm.caller import Caller, Parsed, paid
from mcbm.llm.grids import draw_grid
from mcbm.llm.packing import Page, pack
from mcbm.llm.pages import page_request, thumbnails
from mcbm.llm.requests import Picture
from mcbm.llm.responses import Rejected, bill, content
from mcbm.llm.tasks import LabelWithLlm, TryLlm
from mcbm.llm.usage import unusable_advice

_COLOUR, _COLOUR_NAMES = (128, 0, 160), re.compile("purple|violet|magenta|#[789]...[9ab]", re.IGNORECASE)
_LEAST_IMAGE_TOKENS = 128  # that a request with an image is billed for, and the trial's text alone is not


@paid(Trial)
def try_llm(task: TryLlm, context: Context, caller: Caller) -> Trial:
    """A plain picture of a grid's size tests the key, the model and its sight, and shows what a grid costs."""
    side, model = task.pixels, task.llm.model
    draw = cache(lambda: draw_grid([Image.new("RGB", (side, side), _COLOUR)], 1, side, numbered=False))
    picture = Picture(f"trial {side}", side, side, draw)

    def attempt(images: int) -> Parsed[tuple[str, str]]:
        return caller.ask(prompts.trial([picture] * images), lambda response: (content(response), response))

    images: int = task.images
    try:
        asked = attempt(images)
    except Rejected:
        if images == 1:
            raise
        asked = attempt(images := 1)
    if asked.value is None:
        raise McbmError(f"{model} gave no answer to the trial call. {unusable_advice(asked.outcome)}")
    text, response = asked.value
    billed, saw = bill(response), bool(_COLOUR_NAMES.search(text))
    if not saw and (billed is None or billed.input < _LEAST_IMAGE_TOKENS):
        raise InputError(
            f"{model} does not seem to see images: asked the colour of a purple one, it said {text!r:.80}. Pass a "
            "multimodal model to --llm."
        )
    return Trial(
        image_tokens=-(-billed.input // images) if billed else None,
        one_image=images < task.images,
        reasons=billed is not None and billed.output > len(text.encode()) + 5,
        saw=saw,
    )


@paid(Answers)
def label_with_llm(task: LabelWithLlm, context: Context, caller: Caller) -> Answers:
    store = context.store
    questions, names = store.load(task.questions), store.load(task.concepts).names
    pages = pack(questions, task.grid, task.seed)
    strongest = store.load(task.references).rows if task.references else [[] for _ in names]
    rows = {row for page in pages for row in (*page.rows, *strongest[page.concepts[0]])}
    jpegs = thumbnails(store.load(task.features), rows, store)

    def ask(page: Page) -> Parsed[list[list[int]]]:
        request = page_request(page, strongest[page.concepts[0]], names, jpegs, task.domain, task.grid)
        return caller.ask(request, partial(prompts.read_labels, concepts=len(page.concepts), count=len(page.rows)))

    asked = list(zip(pages, caller.each(ask, pages), strict=True))
    said: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for page, result in asked:
        for concept, values in zip(page.concepts, result.value or [], strict=False):
            for row, value in zip(page.rows, values, strict=True):
                said[concept, row] += [value] if value != UNLABELLED else []
    twice = Counter(sum(values) for values in said.values() if len(values) == 2)
    pairs = zip(questions.concepts.tolist(), questions.rows.tolist(), strict=True)
    verdicts = [said[pair][0] if len(set(said[pair])) == 1 else UNLABELLED for pair in pairs]
    labels = Labels(**dict(questions), values=torch.tensor(verdicts, dtype=torch.int8), annotator=task.llm.model)
    return Answers(
        labels=store.save(labels),
        grids=[
            AskedGrid(
                concepts=page.concepts, rows=page.rows, reference=strongest[page.concepts[0]], replies=got.replies
            )
            for page, got in asked
        ],
        repeats=(twice[0], twice[1], twice[2]),
        outcomes=Counter(result.outcome for _, result in asked),
    )
