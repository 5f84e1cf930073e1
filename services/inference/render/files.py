"""Heat maps and example images as files."""

import re
from pathlib import Path

from mcbm.errors import InputError
from mcbm.services.inference.explanation import Explanation
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.render.overlay import as_jpeg, overlay, upright
from mcbm.store import FolderBlobs


class HeatMapFolder:
    """`IMAGE/ID-CONCEPT.jpg`, for each listed concept that has a map. Namesakes get `IMAGE-2/` and so on."""

    def __init__(self, folder: Path) -> None:
        self._files = FolderBlobs(folder)
        self._numbers: dict[str, int] = {}

    def add(self, path: Path, explanation: Explanation) -> None:
        listed = explanation.listed()
        if listed and not explanation.heat_maps:
            raise InputError("This model's backbone keeps no positions, so it has no heat maps. Leave that option out.")
        image, folder = upright(path), self._free_name(_slug(path.stem))
        for heat_map in explanation.heat_maps or ():
            if heat_map.concept_id in listed and any(heat_map.values):
                jpeg = as_jpeg(overlay(image, heat_map, explanation.crop))
                self._files.put(f"{folder}/{heat_map.concept_id}-{_slug(heat_map.name)}.jpg", jpeg)

    def _free_name(self, stem: str) -> str:
        """Pictures of two images, or of two calls, must never mix in one folder."""
        while True:
            number = self._numbers[stem] = self._numbers.get(stem, 0) + 1
            if not (self._files.root / (name := stem if number == 1 else f"{stem}-{number}")).exists():
                return name


class ExampleFolder:
    """`ID-CONCEPT/RANK.jpg`, for each concept that an explanation lists."""

    def __init__(self, folder: Path, predictor: Predictor) -> None:
        self._files, self._predictor = FolderBlobs(folder), predictor
        self._saved: set[int] = set()

    def add(self, explanation: Explanation) -> None:
        for concept in explanation.listed().keys() - self._saved:
            folder = f"{concept}-{_slug(self._predictor.concepts[concept])}"
            for rank, jpeg in enumerate(self._predictor.example_files(concept), 1):
                self._files.put(f"{folder}/{rank}.jpg", jpeg)
            self._saved.add(concept)


def _slug(name: str) -> str:
    """Names come from users and models, and must not choose where a file goes."""
    return re.sub(r"\W+", "-", name).strip("-")[:60] or "unnamed"
