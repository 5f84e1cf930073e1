"""The time that the autoencoder takes to recover as much of the black box's loss as a peer, at no higher L0.

Every contender learns from the training images, with at most one unit per feature. Each gets the shortest run that
will do, and the runs that find that length are not counted: the authors' settings are timed up to their best epoch, and
`overcomplete` until it matches them or gains no more. Ours has to match each peer. Validation images are few enough to
give a lucky match, so it must hold on test images too.
"""

import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler

from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row
from mcbm.context import Context
from mcbm.numerics.device import choose_precision
from mcbm.run_folder import RunFolder
from mcbm.services.sae_trainer.pruning import Validation
from mcbm.services.sae_trainer.stage import learn
from mcbm.settings.run import SaeSettings
from mcbm.splits import SPLITS, Split
from mcbm.tasks import TrainSae

_LENGTHS = [round(25 * 2 ** (rung / 2)) for rung in range(13)]  # steps of 256 images, from 25 to 1,600
_NO_GAIN = 0.002  # of recovered loss
_RELU_RATE, _TOP_K_RATES = 2e-2, (2e-3, 6e-3)  # for `overcomplete`; its README's 5e-4 is several times slower

Model = Callable[[Tensor], tuple[Tensor, Tensor]]  # features to their activations and their reconstruction


class Result(NamedTuple):
    seconds: float
    recovered: float
    active: float
    on_test: tuple[float, float]  # the same two
    settings: str

    def __str__(self) -> str:
        figures = "{:.3f} at L0 {:.1f}".format
        return f"{figures(self.recovered, self.active)} (test: {figures(*self.on_test)}; {self.settings})"

    def room(self, other: "Result") -> float:
        """By what factor its L0 could grow before it passes the other's."""
        return min(other.active / max(self.active, 1), other.on_test[1] / max(self.on_test[1], 1))

    def matches(self, other: "Result") -> bool:
        return self.recovered >= other.recovered and self.on_test[0] >= other.on_test[0] and self.room(other) >= 1


def run(bench: Bench) -> list[Row]:
    return Race(RunFolder(bench.fit(bench.main_set, recipe="paper"))).rows()


class Race:
    def __init__(self, folder: RunFolder) -> None:
        store, stored = folder.open_run()
        self._source, self._features = stored.features, store.load(stored.features)
        self._context = Context(store)
        self._train, self._validation, self._test = map(self._split, SPLITS)

    def rows(self) -> list[Row]:
        self._ours(5, 14)  # a first run pays for imports
        model, seconds = _authors(self._train.features, self._validation.features)
        authors = self._measure(lambda: model, "up to its best epoch")._replace(seconds=seconds)
        first = self._row("the authors' CUB settings in plain PyTorch", authors)
        usual = self._ours(SaeSettings().min_steps, SaeSettings().active_units)
        default = Row("Autoencoder, default settings", usual.seconds, note=f"recovered loss {usual}")
        if not find_spec("overcomplete"):
            return [first, default, Row(first.work, first.ours, note="`overcomplete` needs Python < 3.13")]
        self._relu(5, 14)
        top_k = _chase(lambda steps, _: self._top_k(steps, max(1, int(authors.active))), authors, tries=1)
        return [
            first,
            default,
            self._row("`overcomplete`, the same ReLU + L1 architecture", _chase(self._relu, authors)),
            self._row("`overcomplete`, its TopK architecture", top_k),
        ]

    def _split(self, split: Split) -> Validation:
        features, rows, device = self._features, self._features.rows(split), self._context.device
        values = features.matrix.take(self._context.store, rows)
        return Validation(values.to(device), features.labels[rows].to(device), features.black_box_logits)

    def _measure(self, train: Callable[[], Model], settings: str) -> Result:
        start = time.perf_counter()
        model = train()
        float(model(self._train.features[:1])[1].detach().sum())  # waits for a GPU
        seconds = time.perf_counter() - start
        return Result(seconds, *_quality(model, self._validation), _quality(model, self._test), settings)

    def _row(self, name: str, peer: Result) -> Row:
        ours = _chase(self._ours, peer)
        note = f"recovered loss {ours}, against {peer}"
        note = note if ours.matches(peer) else f"**equal quality was not reached**: {note}"
        return Row("Autoencoder", ours.seconds, name, peer.seconds, note=note)

    def _ours(self, steps: int, active_units: float) -> Result:
        settings = SaeSettings(active_units=active_units, min_steps=steps, epochs=1)
        task = TrainSae(features=self._source, settings=settings, seed=0, precision=choose_precision("auto"))

        def train() -> Model:
            sae = learn(task, self._features, self._context).sae
            return lambda features: (
                activations := (features @ sae.encoder.T + sae.encoder_bias).relu(),
                activations @ sae.decoder + sae.decoder_bias,
            )

        return self._measure(train, f"{steps} steps")

    def _relu(self, steps: int, active_units: float) -> Result:
        penalty = 0.3 / active_units  # only where the search starts
        settings = f"{steps} steps, λ {penalty:.2g}"
        return self._measure(lambda: _overcomplete(self._train.features, steps, _RELU_RATE, penalty=penalty), settings)

    def _top_k(self, steps: int, active_units: int) -> Result:
        def attempt(rate: float) -> Result:
            settings = f"{steps} steps at a rate of {rate:g}"
            return self._measure(lambda: _overcomplete(self._train.features, steps, rate, top_k=active_units), settings)

        return max(map(attempt, _TOP_K_RATES), key=lambda result: result.recovered)


@torch.no_grad()
def _quality(model: Model, images: Validation) -> tuple[float, float]:
    activations, rebuilt = model(images.features)
    recovered = images.recovered_loss(images.losses(images.black_box(rebuilt)))
    return recovered, int(activations.count_nonzero()) / len(rebuilt)


def _chase(attempt: Callable[[int, float], Result], goal: Result, *, tries: int = 3) -> Result:
    """The shortest run that matches `goal`, or else the shortest that is as good as any.

    `attempt` takes a number of steps and a knob that held-out L0 grows with, which is set in `tries` runs a length.
    """
    results, knob = [], goal.active
    for steps in _LENGTHS:
        for _ in range(tries):
            results.append(result := attempt(steps, knob))
            if result.matches(goal):
                return result
            if 1 <= (room := result.room(goal)) <= 1.04:
                break
            knob *= min(2, max(0.5, 0.98 * room))
    results = [result for result in results if result.room(goal) >= 1] or results
    means = [(result.recovered + result.on_test[0]) / 2 for result in results]
    return next(result for result, mean in zip(results, means, strict=True) if mean >= max(means) - _NO_GAIN)


def _authors(train: Tensor, validation: Tensor) -> tuple[Model, float]:
    """One unit per feature, λ 0.002 on the mean squared error, Adam at 0.0001, batches of 32, a patience of 50."""
    torch.manual_seed(0)
    width = train.shape[1]
    encoder, decoder = (torch.nn.Linear(width, width, device=train.device) for _ in range(2))
    optimiser = torch.optim.Adam([*encoder.parameters(), *decoder.parameters()], lr=1e-4)

    def model(features: Tensor) -> tuple[Tensor, Tensor]:
        activations = encoder(features - decoder.bias).relu()
        return activations, decoder(activations)

    def loss(batch: Tensor) -> Tensor:
        activations, rebuilt = model(batch)
        return (rebuilt - batch).square().mean() + 2e-3 * activations.sum(1).mean()

    least, waited, start, seconds = torch.inf, 0, time.perf_counter(), 0.0
    for _ in range(1000):
        for batch in train[torch.randperm(len(train))].split(32):
            optimiser.zero_grad()
            loss(batch).backward()
            optimiser.step()
            decoder.weight.data /= decoder.weight.data.norm(dim=0)
        value = loss(validation).item()
        least, waited = (value, 0) if value < least else (least, waited + 1)
        seconds = seconds if waited else time.perf_counter() - start
        if waited == 50:
            break
    return model, seconds


def _overcomplete(train: Tensor, steps: int, rate: float, *, penalty: float = 0, top_k: int = 0) -> Model:
    """The recipe of the package's README, on standardised features and with a rate that falls to zero at the end."""
    from matplotlib import cm, pyplot

    cm.get_cmap = pyplot.get_cmap  # overcomplete 0.3 calls this as it loads, and Matplotlib has removed it
    from overcomplete.sae import SAE, TopKSAE, train_sae

    torch.manual_seed(0)
    mean = train.mean(0)
    scale = (train - mean).std()
    size = {"input_shape": train.shape[1], "nb_concepts": train.shape[1], "device": train.device}
    sae = TopKSAE(**size, top_k=top_k) if top_k else SAE(**size)
    batches = DataLoader((train - mean) / scale, 256, sampler=RandomSampler(train, num_samples=256 * steps))
    optimiser = torch.optim.Adam(sae.parameters(), lr=rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(1, (steps - step) / (0.3 * steps)))

    def loss(features: Tensor, rebuilt: Tensor, _inputs: Tensor, activations: Tensor, _decoder: Tensor) -> Tensor:
        error = (features - rebuilt).square().mean()
        return error + penalty * activations.sum(1).mean() if penalty else error

    train_sae(sae, batches, loss, optimiser, schedule, nb_epochs=1, monitoring=0, device=train.device)
    sae.eval()

    def model(features: Tensor) -> tuple[Tensor, Tensor]:
        _, activations, rebuilt = sae((features - mean) / scale)
        return activations, mean + scale * rebuilt

    return model
