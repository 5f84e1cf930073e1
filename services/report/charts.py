"""Where things go in the two charts. The template draws them as SVG."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from mcbm.services.report.accuracy import Interval, wilson

_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 446, 14, 254
_MOST_STEPS = 6


@dataclass(frozen=True)
class Axis:
    ticks: list[float]
    start: float  # in the picture, where the first tick is
    end: float

    def at(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


class Point(NamedTuple):
    x: float
    y: Interval
    images: int


class Chart(NamedTuple):
    x: Axis
    y: Axis
    series: dict[str, list[Point]]


def round_ticks(values: Iterable[float]) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, never under 0.01, that span all the values."""
    low, *_, high = sorted(2 * list(values))
    power = 10.0 ** math.floor(math.log10(max((high - low) / _MOST_STEPS, 0.01)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor * _MOST_STEPS >= high - low)
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    return [round(index * step, 6) for index in range(first, max(last, first + 1) + 1)]


def has_lengths(metrics: dict[str, Any]) -> bool:
    """Release 0.1.0 measured the length of the predicted class's explanation only for the saved head."""
    return all("predicted_ncc" in figures for figures in (*metrics["curve"], *metrics["baselines"].values()))


def accuracy_curve(metrics: dict[str, Any]) -> Chart:
    """Accuracy against the larger of the NCC and the length that each head really has on test images."""
    images, measures = metrics["images"]["test"], ("ncc", "predicted_ncc") if has_lengths(metrics) else ("ncc",)

    def point(figures: dict[str, Any]) -> Point:
        return Point(max(figures.get(key, 0) for key in measures), wilson(figures["accuracy"], images), images)

    singles = {"black_box": metrics["black_box"], "model": metrics["model"], **metrics["baselines"]}
    series = {"curve": sorted(map(point, metrics["curve"]))} | {key: [point(value)] for key, value in singles.items()}
    points = [point for line in series.values() for point in line]
    across = round_ticks([0, 1, *(point.x for point in points)])
    up = round_ticks(value for point in points for value in point.y)
    return Chart(Axis(across, _LEFT, _RIGHT), Axis(up, _BOTTOM, _TOP), series)


def calibration(metrics: dict[str, Any]) -> Chart:
    """How often each model is right, for each tenth of confidence that occurs."""
    images, ticks = metrics["images"]["test"], round_ticks([0, 1])

    def point(share: float, confidence: float, accuracy: float) -> Point:
        count = round(share * images)
        return Point(confidence, wilson(accuracy, count), count)

    series = {key: [point(*row) for row in metrics[key]["reliability"]] for key in ("black_box", "model")}
    return Chart(Axis(ticks, _LEFT, _RIGHT), Axis(ticks, _BOTTOM, _TOP), series)
