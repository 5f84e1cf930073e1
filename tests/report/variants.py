"""A finished run with parts of it changed, published from a store that cannot be written to."""

from collections import Counter

from mcbm.artifacts.model import Dropped
from mcbm.run_folder import RunFolder
from mcbm.services.orchestrator.publishing import publish
from mcbm.store import Store

HOSTILE = ["<b>", "=SUM(A1)", "../x", '"><script>alert(1)</script>', "{{ 7 * 7 }}"]


class Overlay:
    """Writes stay in memory, and reads are counted."""

    def __init__(self, blobs):
        self.blobs, self.own, self.reads, self.frozen = blobs, {}, Counter(), False

    def get(self, name):
        self.reads[name] += 1
        return self.own.get(name) or self.blobs.get(name)

    def has(self, name):
        return name in self.own or self.blobs.has(name)

    def put(self, name, data):
        assert not self.frozen, f"{name} was written to a read-only store"
        self.own[name] = data


class Variant:
    """Assign to its artifacts, then call `publish`."""

    def __init__(self, run_path, target):
        source, self.run = RunFolder(run_path).open_run()
        self.folder, self.store = RunFolder(target), Store(Overlay(source.blobs))
        self.features, self.dataset = source.load(self.run.features), source.load(self.run.dataset)
        self.outcome = source.load(self.run.outcome)
        self.model, self.gallery = source.load(self.outcome.model), source.load(self.outcome.gallery)
        self.metrics = self.outcome.metrics

    def change(self, artifact, **fields):
        setattr(self, artifact, getattr(self, artifact).model_copy(update=fields))

    def change_cards(self, **fields):
        self.change("model", concepts=[card.model_copy(update=fields) for card in self.model.concepts])

    def name_classes(self, classes):
        self.change("model", classes=classes)
        self.change("features", classes=classes)
        rows = self.metrics["per_class"]
        self.metrics["per_class"] = [rows[i % len(rows)] | {"class": name} for i, name in enumerate(classes)]

    def make_hostile(self):
        def name(index):
            return f"{HOSTILE[index % len(HOSTILE)]} {index}"

        cards = [
            card.model_copy(
                update={"name": name(i), "phrase": name(i), "judge": name(i), "weak": True, "doubts": [name(i)]}
            )
            for i, card in enumerate(self.model.concepts)
        ]
        dropped = [Dropped(name=text, source=0, cause="failed", reason=text) for text in HOSTILE]
        self.change("model", concepts=cards, dropped=dropped, annotators=HOSTILE)
        self.change("features", skipped={text: text for text in HOSTILE})
        self.name_classes([name(index) for index in range(len(self.model.classes))])

    def publish(self, edit=None):
        """Returns the report."""
        blobs, save = self.store.blobs, self.store.save
        blobs.frozen = False
        self.change("outcome", model=save(self.model), gallery=save(self.gallery), metrics=self.metrics)
        self.change("run", outcome=save(self.outcome), features=save(self.features), dataset=save(self.dataset))
        ref = save(self.run)
        blobs.frozen, blobs.reads = True, Counter()
        self.folder.claim()
        publish(ref, self.store, self.folder, edit)
        return (self.folder.path / "report.html").read_text()
