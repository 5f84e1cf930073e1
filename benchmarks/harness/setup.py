"""What every benchmark is given: the photo sets, if there are any, and fitted runs that share one store."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mcbm
from mcbm.progress import Silent
from mcbm.services.cli.drawn_sample import write_sample


@dataclass(frozen=True)
class Bench:
    data: Path | None  # holds cub50, grocery and wbcatt; docs/benchmarks.md says what they are
    work: Path  # for runs and scratch files

    @property
    def store(self) -> Path:
        return self.work / "store"

    @property
    def main_set(self) -> str:
        """Real photos where there are some."""
        return "cub50" if self.data else "sample"

    def source(self, name: str) -> Path:
        """The DATA argument for a photo set, or for `sample`."""
        if name == "sample":
            write_sample(self.work / "sample")
            return self.work / "sample"
        if self.data is None:
            raise SystemExit(f"This benchmark needs {name}. Pass the folder that holds it: make bench DATA=folder")
        return self.data / "wbcatt" / "labels.csv" if name == "wbcatt" else self.data / name

    def weights(self, name: str) -> Path | None:
        return self.source(name) / "resnet18.safetensors" if name == "cub50" else None

    def fit(self, name: str, **settings: Any) -> Path:
        """The folder of a run on a photo set, with default settings but for those given."""
        tag = hashlib.sha256(repr(sorted(settings.items())).encode()).hexdigest()[:8]
        out = self.work / "runs" / (f"{name}-{tag}" if settings else name)
        mcbm.fit(
            self.source(name), out=out, weights=self.weights(name), store=self.store, progress=Silent(), **settings
        )
        return out
