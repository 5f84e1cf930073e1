"""How many tasks wait for or run on each service: the figure that autoscalers follow.

Running tasks count, or a busy replica would be scaled away. Each run stamps its own figure, so a dead run's expires.
"""

import time
from collections.abc import Mapping

from pydantic import BaseModel

from mcbm.settings.service import STAGE_SERVICES
from mcbm.store import Blobs

LIFETIME_S = 30


class _Demand(BaseModel):
    time: float
    tasks: dict[str, int]


def publish(blobs: Blobs, run: str, tasks: Mapping[str, int]) -> None:
    blobs.put(f"demand/{run}.json", _Demand(time=time.time(), tasks=dict(tasks)).model_dump_json().encode())


def withdraw(blobs: Blobs, run: str) -> None:
    blobs.delete(f"demand/{run}.json")


def total(blobs: Blobs) -> dict[str, int]:
    live = []
    for name in blobs.names("demand"):
        if (data := blobs.get(name)) and time.time() - (demand := _Demand.model_validate_json(data)).time < LIFETIME_S:
            live.append(demand.tasks)
        else:
            blobs.delete(name)
    return {service: sum(tasks.get(service, 0) for tasks in live) for service in STAGE_SERVICES}
