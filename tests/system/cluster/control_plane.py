"""A real Kubernetes control plane on loopback. It has no nodes, so pods are admitted but stay Pending."""

import json
import os
import secrets
import signal
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import yaml

CHART = Path(__file__).parents[3] / "helm" / "mcbm"
CONTROLLERS = "deployment,replicaset,statefulset,job,horizontalpodautoscaling,serviceaccount,garbagecollector"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def eventually(check, seconds=60):
    """The first true result of `check`. A server that is not listening yet counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            if result := check():
                return result
        except httpx.TransportError as error:
            result = error
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.2)


@contextmanager
def running(command, log, **options):
    with (
        log.open("a") as output,
        subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True, **options) as process,
    ):
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def self_signed(folder, name):
    """Writes and returns a certificate for loopback, and its key."""
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


def helm(*arguments, kubeconfig):
    """Always given a kubeconfig, so that it cannot reach the developer's own cluster."""
    command = ["helm", "--kubeconfig", kubeconfig, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def set_flags(values):
    """Takes values by their dotted names."""
    values = {"image.registry": "registry.example/mcbm"} | values
    return [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]


class Cluster:
    def __init__(self, folder):
        self.folder, self.port, self._token = folder, free_port(), secrets.token_hex(16)
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate, self.key = self_signed(folder, "apiserver")
        self.kubeconfig = self.write_kubeconfig("admin", self._token)
        self.api = self.client(self._token)

    @contextmanager
    def started(self):
        folder, etcd, peer = self.folder, f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        (folder / "tokens.csv").write_text(f"{self._token},admin,1,system:masters\n")
        with ExitStack() as stack:

            def start(program, **flags):
                command = [program, *(f"--{name.replace('_', '-')}={value}" for name, value in flags.items())]
                stack.enter_context(running(command, folder / f"{program}.log"))

            start(
                "etcd",
                data_dir=folder / "etcd",
                listen_client_urls=etcd,
                advertise_client_urls=etcd,
                listen_peer_urls=peer,
                initial_advertise_peer_urls=peer,
                initial_cluster=f"default={peer}",
            )
            start(
                "kube-apiserver",
                etcd_servers=etcd,
                bind_address="127.0.0.1",
                advertise_address="127.0.0.1",
                secure_port=self.port,
                tls_cert_file=self.certificate,
                tls_private_key_file=self.key,
                endpoint_reconciler_type="none",
                token_auth_file=folder / "tokens.csv",
                authorization_mode="RBAC",
                service_cluster_ip_range="10.96.0.0/24",
                service_account_key_file=self.key,
                service_account_signing_key_file=self.key,
                service_account_issuer=self.url,
            )
            eventually(lambda: self.api.get("/readyz").is_success)
            start(
                "kube-controller-manager",
                kubeconfig=self.kubeconfig,
                secure_port=0,
                leader_elect="false",
                controllers=CONTROLLERS,
                horizontal_pod_autoscaler_sync_period="2s",
                kube_api_qps=200,
            )
            yield self

    def client(self, token):
        context = ssl.create_default_context(cafile=self.certificate)
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(base_url=self.url, headers=headers, verify=context, trust_env=False, timeout=30)

    def write_kubeconfig(self, name, token):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": name, "cluster": {"server": self.url, "certificate-authority": str(self.certificate)}}
            ],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(yaml.safe_dump(config))
        return path

    def create(self, path, body):
        reply = self.api.post(path, json=body)
        assert reply.is_success, reply.text
        return reply.json()


class Release:
    """The chart in a new namespace that enforces the restricted Pod Security level."""

    def __init__(self, cluster, name="mcbm"):
        self.cluster, self.name, self.namespace = cluster, name, f"test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        cluster.create("/api/v1/namespaces", {"metadata": {"name": self.namespace, "labels": labels}})

    def helm(self, *arguments):
        return helm("--namespace", self.namespace, *arguments, kubeconfig=self.cluster.kubeconfig)

    def apply(self, verb, values):
        """Installs or upgrades, with no warning from the API server, and returns the notes."""
        result = self.helm(verb, self.name, CHART, *set_flags(values))
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def path(self, group, plural):
        return f"/{'api' if group == 'v1' else 'apis'}/{group}/namespaces/{self.namespace}/{plural}"

    def list(self, group, plural):
        return self.cluster.api.get(self.path(group, plural)).raise_for_status().json()["items"]

    def by_component(self, group, plural):
        labelled = ((item["metadata"].get("labels", {}), item) for item in self.list(group, plural))
        return {labels[key]: item for labels, item in labelled if (key := "app.kubernetes.io/component") in labels}

    def replicas(self, component):
        return self.by_component("apps/v1", "deployments")[component]["spec"]["replicas"]

    def token_of(self, account):
        return self.cluster.create(self.path("v1", f"serviceaccounts/{account}/token"), {"spec": {}})["status"]["token"]
