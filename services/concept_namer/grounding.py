"""Choose the phrases that suit a run's images, and learn to find the parts that they speak of, with no human label.

The image-text model can say of a single patch which part it is most like, but noisily. Regressing those answers onto
the part model's patches keeps what all images agree on.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from mcbm.artifacts.phrasebook import Phrasebook
from mcbm.artifacts.places import Grounding, PartFinder
from mcbm.context import Context
from mcbm.models.backbone.locator import FIRST_PART
from mcbm.models.backbone.taps import SIDE
from mcbm.models.image_text import image_text, logit_scale
from mcbm.models.part_model import Patches, on_grid, patch_encoder
from mcbm.numerics.matmul import linear
from mcbm.numerics.ridge import ridge
from mcbm.services.concept_namer.phrases import fitting, phrasebook
from mcbm.services.concept_namer.text_cache import embed_texts
from mcbm.services.concept_namer.vocabulary import Domain, domains
from mcbm.services.concept_namer.vocabulary.builtin import check_digest, vocabulary_digest
from mcbm.services.concept_namer.vocabulary.parts import is_small, title
from mcbm.services.concept_namer.vocabulary.phrases import fill
from mcbm.tasks import GroundPhrases

_AT_ONCE = 32
_OBJECT_DECAY, _PART_DECAY = 0.1, 4.0
_CENTRE = 0.3  # its say beside attention's
_SMALL_CELLS = 5.5  # above half of a part's peak
_WELL_SHOWN = 0.9  # the quantile of a part's peaks


def ground_phrases(task: GroundPhrases, context: Context) -> Grounding:
    check_digest(task.builtin, vocabulary_digest())
    store = context.store
    if task.like is not None:
        like = store.load(task.like)
        theirs = store.load(like.phrasebook)
        book = phrasebook([domains()[name] for name in theirs.domains], task, context, grounded=True)
        return Grounding(phrasebook=store.save(book.model_copy(update={"small": theirs.small})), finder=like.finder)

    images = store.load(task.thumbnails).take(store, torch.tensor(task.rows))
    seen = []
    for start in range(0, len(images), _AT_ONCE):
        context.progress.update(task.activity, start, len(images))
        some = images[start : start + _AT_ONCE]
        whole, patches = image_text(task.model, context.device).embed_patches(some)
        seen.append((whole, on_grid(patches), *patch_encoder(task.part_model, context.device).encode(some)))
    whole, patches, *encoded = map(torch.cat, zip(*seen, strict=True))
    chosen = fitting(whole.cpu(), task, context)
    book = phrasebook(chosen, task, context, grounded=True)
    logits = linear(patches, _captions(book, chosen, task, context).to(patches)) if book.parts else patches[..., :0]
    finder = fit_finder(Patches(*encoded), logits)
    small = finder.small | torch.tensor(list(map(is_small, book.parts)), dtype=torch.bool, device=context.device)
    book = book.model_copy(update={"small": pad(small, (FIRST_PART, 0))})
    return Grounding(phrasebook=store.save(book), finder=store.save(finder.model_copy(update={"small": small})))


def fit_finder(patches: Patches, logits: Tensor) -> PartFinder:
    """`logits` is (images, cells, parts): how much each patch is like each part's caption."""
    inputs = patches.features.flatten(0, 1)
    fits = _object(inputs, patches.attention), ridge(inputs, logits.flatten(0, 1).softmax(1), _PART_DECAY)
    weight, bias = map(torch.cat, zip(*fits, strict=True))
    blank = bias.new_ones(len(bias) - 1)
    finder = PartFinder(weight=weight, bias=bias, usual=blank, peak=blank, small=blank.bool())
    whole, shares = finder.shares(patches.features)
    usual = (shares * whole).sum((0, 2)) / whole.sum().clamp(min=1e-6)
    peaks = ((shares - usual[:, None]).relu() * whole).amax(2)
    peak = peaks.quantile(_WELL_SHOWN, 0).clamp(min=1e-6) if len(usual) else usual
    finder = finder.model_copy(update={"usual": usual, "peak": peak})
    masks, seen = (part[:, FIRST_PART:] for part in finder.find(patches.features))
    cells = ((masks > 1 / 8).sum(2) * seen).sum(0) / seen.sum(0).clamp(min=1e-6)
    return finder.model_copy(update={"small": cells < _SMALL_CELLS})


def _object(inputs: Tensor, attention: Tensor) -> tuple[Tensor, Tensor]:
    """The object is made of the kinds of patch that draw the model's attention, and that photographers centre."""
    steps = torch.linspace(-1, 1, SIDE, device=inputs.device)
    central = (steps[:, None].hypot(steps) < 0.6).flatten()
    guess = (attention > attention.mean(1, keepdim=True)).float().lerp(central.float(), _CENTRE).flatten()[:, None]
    first = linear(inputs, *ridge(inputs, guess, _OBJECT_DECAY))
    bar = first.mean()
    for _ in range(10):  # two means
        bar = (first[first > bar].mean() + first[first <= bar].mean()).nan_to_num() / 2
    return ridge(inputs, (first > bar).float(), _OBJECT_DECAY)


def _captions(book: Phrasebook, chosen: list[Domain], task: GroundPhrases, context: Context) -> Tensor:
    """(parts, width), scaled to give logits."""
    texts = []
    for part in book.parts:
        domain = next((domain for domain in chosen if part in domain.parts), chosen[0])
        texts += [fill(domain.prompt, title(part)), f"the {title(part)} of {domain.subject}"]
    both = embed_texts(texts, task.model, context).unflatten(0, (-1, 2))
    return logit_scale(task.model) * normalize(both.sum(1), dim=1)
