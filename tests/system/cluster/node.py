"""Stands in for a node: runs a pod's own command and environment as a process on loopback.

Only addresses and paths are translated. The process has just the packages of its image.
"""

import base64
import math
import os
import re
import shutil
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import httpx
from huggingface_hub.constants import HF_HOME
from kubernetes.utils import parse_quantity

from tests.system.cluster import images
from tests.system.cluster.control_plane import eventually, free_port, running


class Node(ExitStack):
    def __init__(self, release, folder):
        super().__init__()
        self._release, self._folder = release, folder
        self._started = {}
        self._ports = defaultdict(free_port)  # by component and container port
        self._services = {service["metadata"]["name"]: service["spec"] for service in release.list("v1", "services")}

    def url(self, component, port=8000):
        return f"http://127.0.0.1:{self._ports[component, port]}"

    def log(self, component):
        return (self._folder / f"{component}.log").read_text()

    def start(self, pod):
        spec, container = pod["spec"], pod["spec"]["containers"][0]
        component = pod["metadata"]["labels"]["app.kubernetes.io/component"]
        root = self._folder / pod["metadata"]["name"]
        mounts = self._mount(spec, root)
        variables = {one["name"]: self._value(one, container) for one in container["env"]}
        if component == "minio":
            command, variables["PATH"] = [shutil.which("minio"), *container["args"]], os.defpath
        else:
            target = container["image"].rpartition("/")[2].partition(":")[0]
            programs = images.build(target, self._folder / "images" / target)
            command = [str(programs / container["command"][0]), *container["command"][1:]]
            variables = images.environment(target) | {"HOME": "/tmp", "TMPDIR": "/tmp"} | variables
            variables |= {
                "PATH": f"{programs}:{Path(shutil.which('java')).parent}:{os.defpath}",
                "MCBM_HOST": "127.0.0.1",
            }
            variables |= {"MCBM_PORT": self._ports[component, 8000], "MCBM_GRPC_PORT": self._ports[component, 50051]}

        def local(text):
            text = re.sub(rf"([\w-]+)\.{self._release.namespace}\.svc:(\d+)", self._resolve, str(text))
            text = re.sub(r"^:(\d+)$", lambda port: f"127.0.0.1:{self._ports[component, int(port[1])]}", text)
            return f"{root}{text}" if any(f"{text}/".startswith(f"{mount}/") for mount in mounts) else text

        path = variables.pop("PATH")
        variables = {name: local(value) for name, value in variables.items() if value is not None}
        variables |= {"PATH": path, "KUBECONFIG": str(self._credentials(spec))} | self._hub(spec)
        command = [command[0], *map(local, command[1:])]
        process = self.enter_context(running(command, self._folder / f"{component}.log", env=variables, cwd=root))
        self._started[component] = process
        return process

    def stop(self, component):
        """As a node does, except that the process must go well within its grace period."""
        self._started[component].terminate()
        assert self._started[component].wait(30) == 0, self.log(component)

    def wait_until_ready(self, pod, process):
        """Passes the pod's own three probes."""
        container, component = pod["spec"]["containers"][0], pod["metadata"]["labels"]["app.kubernetes.io/component"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        for kind in ("startupProbe", "readinessProbe", "livenessProbe"):
            probe = container[kind]["httpGet"]
            url = self.url(component, ports[probe["port"]]) + probe["path"]
            eventually(lambda url=url: process.poll() is not None or httpx.get(url).is_success, seconds=180)
            assert process.poll() is None, self.log(component)

    def _resolve(self, address):
        service, port = self._services[address[1]], int(address[2])
        assert port in [one["port"] for one in service["ports"]]
        return f"127.0.0.1:{self._ports[service['selector']['app.kubernetes.io/component'], port]}"

    def _read(self, plural, name):
        return self._release.cluster.api.get(self._release.path("v1", f"{plural}/{name}")).json()["data"]

    def _value(self, variable, container):
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            data = self._read("secrets", secret["name"])
            absent = secret.get("optional") and secret["key"] not in data
            return None if absent else base64.b64decode(data[secret["key"]]).decode()
        if field := source.get("resourceFieldRef"):
            kind, resource = field["resource"].split(".")
            return math.ceil(parse_quantity(container["resources"][kind][resource]))
        return variable["value"]

    def _mount(self, spec, root):
        volumes = {volume["name"]: volume for volume in spec.get("volumes", [])}
        mounts = {one["mountPath"]: volumes[one["name"]] for one in spec["containers"][0].get("volumeMounts", [])}
        root.mkdir(exist_ok=True)
        for path, volume in mounts.items():
            folder = root / path.lstrip("/")
            folder.mkdir(parents=True, exist_ok=True)
            if "configMap" in volume:
                for name, text in self._read("configmaps", volume["configMap"]["name"]).items():
                    (folder / name).write_text(text)
        return list(mounts)

    def _credentials(self, spec):
        """The pod's own account if it mounts one. Otherwise a token that is refused, never the developer's."""
        account = spec["serviceAccountName"]
        if not spec["automountServiceAccountToken"]:
            return self._release.cluster.write_kubeconfig("nobody", "none")
        return self._release.cluster.write_kubeconfig(account, self._release.token_of(account))

    def _hub(self, spec):
        """This machine's hub cache stands in for the shared one. Pods without it are the ones that cannot go out."""
        volumes = spec.get("volumes", [])
        if not any(volume["name"] == "cache" and "persistentVolumeClaim" in volume for volume in volumes):
            return {"HF_HUB_OFFLINE": "1"}
        own = {name: value for name, value in os.environ.items() if re.match(r"HF_|SSL_|\w+_(proxy|PROXY)$", name)}
        return own | {"HF_HOME": HF_HOME}
