"""What the tests of a local stack share."""

import contextlib
import json
import time

import httpx
import psutil

from mcbm.services.cli.local_stack import DATA_BUCKET
from mcbm.settings.service import S3Settings
from mcbm.store import Store
from mcbm.store.s3 import S3Blobs


def until(condition, seconds=300, every=0.05):
    """The condition's first true value. A server that is restarting counts as false."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(httpx.TransportError):
            if value := condition():
                return value
        time.sleep(every)
    raise TimeoutError(f"Still false after {seconds} s")


def s3_settings(stack, bucket):
    names = ("endpoint", "access_key", "secret_key")
    return S3Settings(bucket=bucket, **{name: stack.environment[f"MCBM_S3_{name.upper()}"] for name in names})


def store_of(stack):
    return Store(S3Blobs(s3_settings(stack, "mcbm")))


def copy_to_bucket(stack, folder, prefix):
    blobs = S3Blobs(s3_settings(stack, DATA_BUCKET))
    for path in folder.rglob("*.jpg"):
        blobs.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
    return f"s3://{DATA_BUCKET}/{prefix}"


HTTP = httpx.Client(trust_env=False, limits=httpx.Limits(max_keepalive_connections=0))


def call(stack, method, path, member="orchestrator", **options):
    headers = {"Authorization": f"Bearer {stack.key}"}
    return HTTP.request(method, stack.members[member].url + path, headers=headers, timeout=60, **options)


def start(stack, **request):
    return call(stack, "POST", "/v1/runs", json=request).raise_for_status().json()["id"]


def ended(stack, run):
    def status():
        time.sleep(0.2)
        found = call(stack, "GET", f"/v1/runs/{run}").json()
        return found if found.get("state") in ("succeeded", "failed", "cancelled") else None

    return until(status, 600)


def events(stack, member):
    """What a member has logged."""
    lines = stack.members[member].log.read_text().split("\n")[:-1]
    return [json.loads(line) for line in lines if line.startswith("{")]


def kill(stack, member):
    stack.members[member].process.kill()
    stack.members[member].process.wait()


def run_processes(stack):
    children = psutil.Process(stack.members["orchestrator"].process.pid).children()
    return [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
