"""Compare each task's key and result with recorded.jsonl. With --write, record them anew: `make task-keys`."""

import json
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from mcbm.settings.service import STAGE_SERVICES
from tests.task_keys.fingerprints import Fingerprints, alike
from tests.task_keys.plain_cpu import COMPARABLE, VARIABLES, plain_kernels

RECORDED = Path(__file__).with_name("recorded.jsonl")


def observe():
    """A key is fingerprinted from all that the real one hashes, with each reference's contents in its place."""
    from tests.task_keys.runs import do_runs  # slow to import, and not needed before `main` restarts

    with tempfile.TemporaryDirectory() as work, plain_kernels():
        runs, store, words = do_runs(Path(work))
        prints, entries = Fingerprints(store, words), {}
        for run, tasks in runs.items():
            for task in tasks:
                fields = {name: value for name, value in task if name not in task.unkeyed}
                key = prints.of([task.version, fields], exact=True)
                entry = {"task": type(task).__name__, "run": run, "key": key, "result": prints.of(store.find(task.key))}
                entries.setdefault(task.key, entry)
    return list(entries.values())


def compare(found, recorded):
    """The entries whose result changed under a recorded key, and those whose key is new."""
    changed, new = [], []
    for entry in found:
        earlier = [old for old in recorded if old["task"] == entry["task"] and alike(old["key"], entry["key"])]
        if not earlier:
            new.append(entry)
        elif not any(alike(old["result"], entry["result"]) for old in earlier):
            changed.append(entry)
    return changed, new


def review(found, path, write):
    """What is wrong, or None. Nothing is written if anything is."""
    changed, new = compare(found, [json.loads(line) for line in path.read_text().splitlines()])
    if changed:
        return (
            f"The result changed and the key did not: {_names(changed)}. Stores would serve the old result. Raise the "
            "task's `version`, or give it a field for the input that changed. Then run `make task-keys`."
        )
    if write:
        path.write_text("".join(json.dumps(entry) + "\n" for entry in found))
    elif new:
        return f"These tasks have new keys: {_names(new)}. Run `make task-keys` to record them."
    return None


def _names(entries):
    return ", ".join(dict.fromkeys(entry["task"] for entry in entries))


def main():
    if not COMPARABLE:
        return "The record holds results from Linux on x86-64, and other systems round differently."
    if any(os.environ.get(name) != value for name, value in VARIABLES.items()):  # torch reads them once, on import
        return subprocess.call([sys.executable, "-m", __spec__.name, *sys.argv[1:]], env=os.environ | VARIABLES)
    found = observe()
    kinds = {kind.__name__ for name in STAGE_SERVICES for kind in import_module(f"mcbm.services.{name}.stage").STAGES}
    if missing := kinds - {entry["task"] for entry in found}:
        return f"No run does {', '.join(sorted(missing))}. Add one that does to RUNS, in tests/task_keys/runs.py."
    return review(found, RECORDED, write="--write" in sys.argv)


if __name__ == "__main__":
    sys.exit(main())
