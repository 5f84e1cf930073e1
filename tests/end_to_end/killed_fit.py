"""python killed_fit.py DATA RUN SETTINGS: fit again and again, killed once in every stage. Prints those stages."""

import json
import os
import signal
import sys
from pathlib import Path

import transformers.models.dinov2.modeling_dinov2
import transformers.models.siglip.modeling_siglip  # noqa: F401 (imported before forking, so that it is paid for once)

from mcbm.services.orchestrator.api import fit
from mcbm.store import Store

data, run, settings = sys.argv[1:]
deaths, link = Path(run).with_name("deaths.txt"), Store.link
deaths.touch()


def dying_link(store, name, ref):
    """Die at the worst moment: the stage's files are written, but not yet its key."""
    stage = name.split("/")[1] if name.startswith("tasks/") else "Publish" if name == "current" else None
    if stage and stage not in (dead := deaths.read_text().split()):
        deaths.write_text(" ".join([*dead, stage]))
        os.kill(os.getpid(), signal.SIGKILL)
    link(store, name, ref)


Store.link = dying_link
for _ in range(40):
    if not os.fork():
        fit(data, out=run, **json.loads(settings))
        os._exit(0)
    if (code := os.waitstatus_to_exitcode(os.wait()[1])) != -signal.SIGKILL:
        sys.stdout.write(deaths.read_text())
        sys.exit(code)
sys.exit("The run never finished.")
