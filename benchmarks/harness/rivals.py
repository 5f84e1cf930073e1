"""The paper's two rivals that need no detector, written after their papers.

Each is a concept layer on a run's own pooled features, made with the same sample of embedded images and the same
vocabulary. Like the run's, its scores are 0 where a concept is not found, and it gets the run's own kind of head.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import ConceptCard, ConceptLayer, Outcome
from mcbm.artifacts.places import inspections_in
from mcbm.artifacts.run import Run
from mcbm.context import Context
from mcbm.services.cbm_trainer.layer.stage import Detectors, statistics
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.settings.run import RunSettings
from mcbm.store import Ref, Store
from mcbm.tasks import TrainHead, TrainSae

_PROJECTION_STEPS = 1000
_LEAST_SIMILARITY = 0.45  # LF-CBM drops concepts that it projects worse than this


class Rivals:
    """`run` is of the default recipe."""

    def __init__(self, run: Run, store: Store) -> None:
        self._context, self._settings = Context(store), RunSettings.model_validate(run.settings)
        self._features = store.load(run.features).model_copy(
            update={"pooled": None, "locator": None, "place_names": []}
        )
        self._ref: Ref[Features] = store.save(self._features)
        inspections = store.load(inspections_in(run.embeddings))
        book = store.load(store.load(inspections.grounding).phrasebook)
        offered = {book.texts[row]: row for row in (book.nameable & (book.vague == 0)).nonzero()[:, 0].tolist()}
        self._phrases, self._texts = list(offered), normalize(book.embeddings[list(offered.values())], dim=1)
        rows = inspections.all_rows
        rows = rows[torch.isin(rows, self._features.rows_to_learn_from)]
        self._images = torch.cat([block.embeddings[:, -1].float() for _, block in inspections.blocks(store, rows)])
        self._values, self._train = self._features.matrix.take(store, rows), self._features.splits[rows] == 0

    def label_free(self, drawn: int | None = None) -> ConceptLayer:
        """LF-CBM projects the features onto the image-text model's scores: for all phrases, or so many `drawn` ones."""
        generator = torch.Generator().manual_seed(self._settings.seed)
        chosen = torch.randperm(len(self._phrases), generator=generator)[:drawn]
        weight, fit = _project(self._values, self._images @ self._texts[chosen].T, self._train, generator)
        kept = fit > _LEAST_SIMILARITY
        kept |= drawn is not None or kept.sum() < 2
        bias = -weight[kept] @ self._values[self._train].mean(0)
        return self._layer(Detectors(weight[kept], bias, None), chosen[kept])

    def discover_then_name(self) -> ConceptLayer:
        """DN-CBM uses an autoencoder's units as they are, and names each by the text nearest to its direction.

        Here the units are not in the text's space, so the direction is that of the unit's images.
        """
        runner, settings = Embedded(self._context), self._settings
        task = TrainSae(
            features=self._ref, settings=settings.sae, seed=settings.seed, precision=runner.precision(settings)
        )
        units = runner.store.load(runner.run(task))
        directions = units.activations(self._values).T @ (self._images - self._images.mean(0))
        return self._layer(Detectors(units.encoder, units.encoder_bias, None), (directions @ self._texts.T).argmax(1))

    def with_head(self, layer: ConceptLayer) -> Outcome:
        runner, settings = Embedded(self._context), self._settings
        task = TrainHead(
            features=self._ref,
            layer=runner.store.save(layer),
            ncc=settings.ncc,
            settings=settings.head,
            seed=settings.seed,
            precision=runner.precision(settings),
        )
        return runner.store.load(runner.run(task))

    def _layer(self, detectors: Detectors, phrases: Tensor) -> ConceptLayer:
        figures, names = statistics(detectors, self._features, self._context), [self._phrases[i] for i in phrases]
        return ConceptLayer(
            **detectors._asdict(),
            mean=torch.zeros_like(figures.mean),
            std=figures.when_present,
            floor=0,
            when_present=figures.when_present,
            when_absent=figures.when_absent,
            concepts=[
                ConceptCard(name=f"{name} ({index})", phrase=name, kind="", source=index, prevalence=share, auc=None)
                for index, (name, share) in enumerate(zip(names, figures.prevalence.tolist(), strict=True))
            ],
            annotators=[],
        )


def _project(values: Tensor, similarities: Tensor, train: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """A linear map that maximises the "cos cubed" similarity, stopped on validation images, and its fit there."""

    def agreement(rows: Tensor) -> Tensor:
        ours, theirs = (normalize((x - x.mean(0)) ** 3, dim=0) for x in (values[rows] @ weight.T, similarities[rows]))
        return (ours * theirs).sum(0)

    start = 2 * torch.rand(similarities.shape[1], values.shape[1], generator=generator) - 1
    weight = (start / values.shape[1] ** 0.5).requires_grad_()
    optimiser, best = torch.optim.Adam([weight], lr=1e-3), None
    for step in range(_PROJECTION_STEPS):
        optimiser.zero_grad()
        (-agreement(train).mean()).backward()
        optimiser.step()
        if step % 50 == 0:
            with torch.no_grad():
                held_out = agreement(~train)
                if best is not None and held_out.mean() < best[1].mean():
                    break
                best = weight.detach().clone(), held_out
    return best
