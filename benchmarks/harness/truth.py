"""How much of what explanations show is true of the photo, by the people who labelled CUB."""

import csv
import math
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from PIL import Image

from mcbm.services.inference.explanation import Contribution, Explanation, HeatMap
from mcbm.services.inference.predictor import Predictor

Point = tuple[float, float]

_REASONS = 5
_NEAR = 0.15  # of the crop's side: a peak farther than this from every marked point is off the bird
_COVERED_PHOTOS, _LIT, _MOST_OVERLAP = 60, 0.5, 0.1
# Each body region: the words that phrases use for it, and CUB's marked points in it.
_REGIONS = (
    ("bill crown forehead eye nape throat head", "beak,crown,forehead,left eye,right eye,nape,throat"),
    ("wing back upperparts", "back,left wing,right wing"),
    ("breast belly underparts", "breast,belly"),
    ("tail", "tail"),
    ("leg", "left leg,right leg"),
)


class People:
    """CUB's answers about some photos, and the points that they marked."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.points = folder, defaultdict[str, dict[str, Point]](dict)
        with (folder / "image-attributes.csv").open(encoding="utf-8", newline="") as file:
            self.answers = {row.pop("path"): row for row in csv.DictReader(file)}
        with (folder / "parts.csv").open(encoding="utf-8", newline="") as file:
            for row in csv.DictReader(file):
                self.points[row["path"]][row["part"]] = float(row["x"]), float(row["y"])

    def saw(self, photo: str, phrase: str) -> bool | None:
        """None where the part was hidden."""
        return {"1": True, "0": False}.get(self.answers[photo][phrase])

    def elsewhere(self, photo: str, phrase: str) -> float:
        """How often the phrase holds in photos of other classes, which is what a vague name would score."""
        others = (other for other in self.answers if other.rpartition("/")[0] != photo.rpartition("/")[0])
        return fmean(seen for other in others if (seen := self.saw(other, phrase)) is not None)

    def marked(self, photo: str, explanation: Explanation) -> dict[str, Point]:
        """The points, as fractions of the part of the photo that the model saw."""
        box = explanation.crop
        return {
            part: ((x - box.left) / (box.right - box.left), (y - box.top) / (box.bottom - box.top))
            for part, (x, y) in self.points[photo].items()
        }


def shown_truth(model: Predictor, people: People) -> dict[str, float | None]:
    """Of the predicted class's first five named reasons, with each phrase counted once."""
    tally, phrases, draw = defaultdict[str, list[float]](list), set(), random.Random(0)
    explanations = model.explain_all((people.folder / photo for photo in people.answers), heat_maps=True)
    for number, (photo, explanation) in enumerate(zip(people.answers, explanations, strict=True)):
        assert isinstance(explanation, Explanation)
        maps = {item.concept_id: item for item in explanation.heat_maps or () if any(item.values)}
        points = people.marked(photo, explanation)
        reasons = [item for item in explanation.predictions[0].contributions if item.contribution > 0 < item.score]
        firsts: dict[str, Contribution] = {}
        for reason in [reason for reason in reasons if reason.phrase][:_REASONS]:
            firsts.setdefault(str(reason.phrase), reason)
        for phrase, reason in firsts.items():
            if (seen := people.saw(photo, phrase)) is not None:
                phrases.add(phrase)
                tally["claims"].append(seen)
                tally["beyond"].append(seen - people.elsewhere(photo, phrase))
                if (
                    reason.concept_id in maps
                    and (hit := _points_at(maps[reason.concept_id], phrase, points)) is not None
                ):
                    tally["pointing"].append(hit)
        for reason in reasons:
            card = model.model.concepts[reason.concept_id]
            if (claim := card.phrase or card.suggestion) and (seen := people.saw(photo, claim)) is not None:
                tally["doubted" if card.doubts else "undoubted"].append(seen)
        if number % (len(people.answers) // _COVERED_PHOTOS) == 0:
            lit = [maps[reason.concept_id] for reason in reasons if reason.concept_id in maps]
            for own, other in _drops(model, people.folder / photo, lit, list(points.values()), draw):
                tally["own drop"].append(own)
                tally["other drop"].append(other)
    means = {name: fmean(values) for name, values in tally.items()}
    return {name: means.get(name) for name in ("claims", "beyond", "pointing", "doubted", "undoubted")} | {
        "per photo": len(tally["claims"]) / len(people.answers),
        "phrases": len(phrases),
        "covering": means["own drop"] / max(means["other drop"], 1e-9) if "own drop" in means else None,
    }


def _points_at(heat_map: HeatMap, phrase: str, points: dict[str, Point]) -> bool | None:
    """Whether the map peaks nearest to a point of the phrase's body region. None if the phrase has none."""
    own = next((marks for words, marks in _REGIONS if set(words.split()) & set(phrase.split())), None)
    if own is None:
        return None
    row, column = np.unravel_index(np.argmax(heat_map.values), (heat_map.rows, heat_map.columns))
    peak = (column + 0.5) / heat_map.columns, (row + 0.5) / heat_map.rows
    distance, nearest = min((math.dist(peak, point), part) for part, point in points.items())
    return distance < _NEAR and nearest in own.split(",")


def _drops(
    model: Predictor, photo: Path, maps: list[HeatMap], points: list[Point], draw: random.Random
) -> Iterator[tuple[float, float]]:
    """How far each concept's score falls under a grey cover on its lit region, and with it moved to another point."""
    item = model.read(photo)
    assert not isinstance(item, Exception)
    height, width, _ = item.pixels.shape
    for heat_map in maps:
        grid = Image.fromarray(np.array(heat_map.values, np.float32).reshape(heat_map.rows, heat_map.columns))
        heat = np.asarray(grid.resize((width, height), Image.Resampling.BICUBIC))
        lit, (row, column) = heat >= _LIT, np.unravel_index(heat.argmax(), heat.shape)
        inside = [(x, y) for x, y in points if 0 <= x < 1 and 0 <= y < 1]
        moved = (np.roll(lit, (int(y * height) - row, int(x * width) - column), (0, 1)) for x, y in inside)
        if apart := [mask for mask in moved if (mask & lit).sum() <= _MOST_OVERLAP * lit.sum()]:
            covers = [np.where(mask[..., None], np.uint8(124), item.pixels) for mask in (lit, draw.choice(apart))]
            inputs = model.see(torch.from_numpy(np.stack([item.pixels, *covers])), maps=False).inputs
            whole, own, other = model.model.scores(model.model.logits(inputs))[:, heat_map.concept_id].tolist()
            yield whole - own, whole - other
