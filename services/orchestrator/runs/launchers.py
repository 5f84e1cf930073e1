"""Giving each run a process of its own: a Kubernetes Job on a cluster, and a child process elsewhere."""

import contextlib
import copy
import os
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import urllib3
import yaml

from mcbm.errors import InputError, UnavailableError
from mcbm.serving.logs import log

_MAX_STARTS = 7
_TIMEOUT_S = 10


class Launcher(Protocol):
    def ensure(self, run: str) -> str | None:
        """Start the run's process, unless it has one. Returns the reason, if there will be no more attempts."""

    def stop(self, run: str) -> None: ...


class Processes:
    def __init__(self) -> None:
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._starts = Counter[str]()

    def ensure(self, run: str) -> str | None:
        child = self._children.get(run)
        if child is not None:
            if not child.poll():  # running, or ended well
                return None
            log.warning("run's process lost", run=run, status=child.returncode)
            if self._starts[run] >= _MAX_STARTS:
                return f"It was started {_MAX_STARTS} times, and last ended with status {child.returncode}."
        self._starts[run] += 1
        self._children[run] = subprocess.Popen(
            [sys.executable, "-m", "mcbm.services.cli", "service", "run"],
            env=os.environ | {"MCBM_RUN_ID": run, "MCBM_SUPERVISED": "true"},
            stdin=subprocess.PIPE,  # closes when this process ends, however it does
            start_new_session=True,
        )
        for other in [other for other, child in self._children.items() if child.poll() == 0]:
            self.stop(other)
        return None

    def stop(self, run: str) -> None:
        del self._starts[run]
        if (child := self._children.pop(run, None)) is not None:
            child.kill()
            child.communicate()


class Jobs:
    """The operator's template says everything about a Job but which run it is for. Kubernetes does the restarting."""

    def __init__(self, template: Path) -> None:
        from kubernetes import client, config

        try:
            self._template = yaml.safe_load(template.read_bytes())
            self._namespace = self._template["metadata"]["namespace"]
            self._template["spec"]["template"]["spec"]["containers"][0]
        except (yaml.YAMLError, LookupError, TypeError):
            raise InputError(f"{template} must hold a Job, in YAML, with a namespace and a container.") from None
        try:
            if "KUBERNETES_SERVICE_HOST" in os.environ:
                config.load_incluster_config()
            else:
                config.load_kube_config(os.environ.get("KUBECONFIG"))
        except config.ConfigException as error:
            raise InputError(f"MCBM_JOB_TEMPLATE is set, but there are no Kubernetes credentials: {error}") from None
        self._api = client.BatchV1Api()

    def ensure(self, run: str) -> str | None:
        with _calling(harmless=404):
            job = self._api.read_namespaced_job(f"mcbm-run-{run}", self._namespace, _request_timeout=_TIMEOUT_S)
            failed = (c for c in job.status.conditions or [] if (c.type, c.status) == ("Failed", "True"))
            return next((f"Its Job failed: {condition.message or condition.reason}." for condition in failed), None)
        job = copy.deepcopy(self._template)
        job["metadata"]["name"] = f"mcbm-run-{run}"
        for part in (job, job["spec"]["template"]):
            part.setdefault("metadata", {}).setdefault("labels", {})["mcbm/run"] = run
        container = job["spec"]["template"]["spec"]["containers"][0]
        container.setdefault("env", []).append({"name": "MCBM_RUN_ID", "value": run})
        with _calling(harmless=409):  # another replica of the orchestrator was first
            self._api.create_namespaced_job(self._namespace, job, _request_timeout=_TIMEOUT_S)
        return None

    def stop(self, run: str) -> None:
        with _calling(harmless=404):
            self._api.delete_namespaced_job(
                f"mcbm-run-{run}", self._namespace, propagation_policy="Background", _request_timeout=_TIMEOUT_S
            )


@contextlib.contextmanager
def _calling(harmless: int) -> Iterator[None]:
    from kubernetes.client import ApiException

    try:
        yield
    except ApiException as error:
        if error.status != harmless:
            kind = InputError if error.status in (400, 403, 404, 422) else UnavailableError
            raise kind(f"Kubernetes refused a request about its Job ({error.status}): {error.body!s:.500}") from None
    except urllib3.exceptions.HTTPError as error:
        raise UnavailableError(f"Kubernetes cannot be reached: {error}") from None
