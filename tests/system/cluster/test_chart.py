"""The chart on a real API server, which checks every field and enforces Pod Security."""

from importlib.metadata import version

import pytest
import yaml

from tests.system.cluster.control_plane import CHART, Release, eventually, helm, set_flags

GPU_STAGES = {"activation-extractor", "sae-trainer", "concept-namer", "cbm-trainer"}
STAGES = GPU_STAGES | {"annotator"}
SERVICES = STAGES | {"inference", "orchestrator"}
EVERY_OPTION = {
    "image": {"registry": "registry.example:5000/team", "tag": "7", "pullSecrets": ["pull"]},
    "gpu.nodeSelector": {"pool": "gpu"},
    "nodeSelector": {"pool": "general"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
    "s3": {"endpoint": "https://s3.example:9443", "region": "north", "dataBuckets": ["photos", "scans"]},
    "modelCache": {"shared": True, "storageClass": "nfs"},
    "hub": {
        "endpoint": "http://hub.example",
        "imageTextModels": ["a/b", "c/d"],
        "partModels": ["g/h", "i/j"],
        "classifiers": ["e/f"],
    },
    "llm.url": "http://llm.example:8001/v1",
    "ingress": {"enabled": True, "host": "mcbm.example", "className": "web", "tlsSecretName": "tls"},
    "networkPolicy.clients": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "web"}}}],
    "extraEnv": [{"name": "MCBM_HOST", "value": "::"}],
}


def pod_specs(release):
    return {
        name: item["spec"]["template"]["spec"] for name, item in release.by_component("apps/v1", "deployments").items()
    }


def gpu_users(release):
    containers = {name: spec["containers"][0] for name, spec in pod_specs(release).items()}
    users = {name for name, container in containers.items() if "nvidia.com/gpu" in container["resources"]["limits"]}
    assert users == {name for name, container in containers.items() if container["image"].endswith("-cuda")}
    return users


@pytest.mark.parametrize("gpu", [True, False], ids=["gpu", "cpu"])
def test_a_profile_installs_and_upgrades_in_a_restricted_namespace(release, gpu):
    release.apply("install", {"gpu.enabled": gpu})

    eventually(lambda: set(release.by_component("v1", "pods")) == SERVICES | {"minio"})
    assert gpu_users(release) == (GPU_STAGES if gpu else set())

    release.apply("upgrade", EVERY_OPTION | {"gpu.enabled": gpu})

    image = "registry.example:5000/team/annotator:7-cpu"
    eventually(lambda: image in {pod["spec"]["containers"][0]["image"] for pod in release.list("v1", "pods")})
    assert not release.list("apps/v1", "statefulsets")
    for name, spec in pod_specs(release).items():
        on_gpu = gpu and name in GPU_STAGES
        assert ({"name": "MCBM_PART_MODELS", "value": "g/h,i/j"} in spec["containers"][0]["env"]) == (
            name != "inference"
        )
        assert spec["nodeSelector"] == {"pool": "gpu" if on_gpu else "general"}
        assert spec["tolerations"][0]["key"] == ("nvidia.com/gpu" if on_gpu else "spot")

    release.apply("upgrade", {"gpu.enabled": not gpu})

    assert gpu_users(release) == (set() if gpu else GPU_STAGES)


def test_the_namespace_really_refuses_an_unrestricted_pod(release):
    release.apply("install", {})
    pod = {"serviceAccountName": "mcbm-unprivileged", "containers": [{"name": "plain", "image": "plain"}]}

    reply = release.cluster.api.post(release.path("v1", "pods"), json={"metadata": {"name": "plain"}, "spec": pod})

    assert reply.status_code == 403
    assert "violates PodSecurity" in reply.text


def test_an_upgrade_leaves_the_autoscalers_counts_alone(release):
    release.apply("install", {})
    for name in ("annotator", "inference"):
        scale = release.path("apps/v1", f"deployments/mcbm-{name}/scale")
        merge = {"Content-Type": "application/merge-patch+json"}
        release.cluster.api.patch(scale, json={"spec": {"replicas": 5}}, headers=merge).raise_for_status()

    release.apply("upgrade", {"image.tag": "next"})

    assert (release.replicas("annotator"), release.replicas("inference")) == (5, 5)


@pytest.mark.parametrize("name", ["7.birds", "a-very-long-name-for-one-release-that-helm-allows-053"])
def test_any_release_name_gives_valid_names(cluster, name):
    release = Release(cluster, name)

    release.apply("install", {})

    eventually(lambda: set(release.by_component("v1", "pods")) == SERVICES | {"minio"})
    assert max(len(f"keda-hpa-{item['metadata']['name']}") for item in release.list("apps/v1", "deployments")) <= 63
    release.helm("uninstall", name)


def test_secrets_are_referred_to_and_go_only_where_they_are_needed(release):
    notes = release.apply("install", {"secretName": "ours"})

    holders = {}
    for name, spec in pod_specs(release).items():
        for variable in spec["containers"][0]["env"]:
            if variable["name"].endswith(("_KEY", "_TOKEN")):
                reference = variable["valueFrom"]["secretKeyRef"]
                assert reference["name"] == "ours"
                holders.setdefault(reference["key"], set()).add(name)
    assert holders["api-key"] == SERVICES
    assert holders["llm-api-key"] == {"concept-namer", "annotator"}
    assert {secret["type"] for secret in release.list("v1", "secrets")} == {"helm.sh/release.v1"}
    assert "create secret generic ours" in notes
    assert {name for name, spec in pod_specs(release).items() if spec["automountServiceAccountToken"]} == {
        "orchestrator"
    }


def test_extra_variables_replace_the_charts_own(release):
    extra = [{"name": name, "value": "3"} for name in ("OMP_NUM_THREADS", "HF_TOKEN", "MCBM_CONCURRENCY", "OURS")]

    release.apply("install", {"extraEnv": extra})

    for spec in pod_specs(release).values():
        names = {variable["name"] for variable in extra}
        assert [variable for variable in spec["containers"][0]["env"] if variable["name"] in names] == extra


def allows(policy, direction, port, peer):
    """Whether a NetworkPolicy passes TCP to or from a pod with these labels. A peer outside the namespace has none."""
    for rule in policy["spec"].get(direction, []):
        peers = rule.get("from") or rule.get("to")
        selectors = [one["podSelector"]["matchLabels"] for one in peers or [] if "podSelector" in one]
        if {"port": port, "protocol": "TCP"} in rule["ports"] and (
            not peers or any(selector.items() <= peer.items() for selector in selectors)
        ):
            return True
    return False


def test_network_policies_pass_what_the_services_need_and_little_else(release):
    release.apply("install", {"llm.url": "http://llm.example:8001/v1"})
    policies = release.by_component("networking.k8s.io/v1", "networkpolicies")
    labels = {name: policy["spec"]["podSelector"]["matchLabels"] for name, policy in policies.items()}

    def callers(target, port):
        entering = {name for name in policies if allows(policies[target], "ingress", port, labels[name])}
        return {name for name in entering if allows(policies[name], "egress", port, labels[target])}

    def outside(direction, port):
        return {name for name, policy in policies.items() if allows(policy, direction, port, {})}

    assert all(callers(stage, 50051) == {"run"} for stage in STAGES)
    assert callers("minio", 9000) == SERVICES | {"run"}
    assert callers("orchestrator", 8000) == callers("inference", 8000) == {"test"}
    assert outside("ingress", 8000) == {"orchestrator", "inference"}
    assert outside("ingress", 9000) == outside("egress", 80) == set()
    assert outside("egress", 53) == set(policies)
    assert outside("egress", 443) == {"activation-extractor", "concept-namer", "run", "orchestrator"}
    assert outside("egress", 8001) == {"concept-namer", "annotator"}

    release.apply("upgrade", EVERY_OPTION)
    policies = release.by_component("networking.k8s.io/v1", "networkpolicies")

    assert outside("egress", 9443) == SERVICES | {"run"}
    assert outside("ingress", 8000) == set()
    assert callers("orchestrator", 8000) == {"test"}


@pytest.fixture
def keda_kind(cluster):
    """Only the kind: KEDA's controller does not run here."""
    path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "keda.sh",
        "scope": "Namespaced",
        "names": {"kind": "ScaledObject", "plural": "scaledobjects"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    cluster.create(path, {"metadata": {"name": "scaledobjects.keda.sh"}, "spec": spec})
    eventually(lambda: cluster.api.get("/apis/keda.sh/v1alpha1").is_success)
    yield
    cluster.api.delete(f"{path}/scaledobjects.keda.sh")
    eventually(lambda: not cluster.api.get("/apis/keda.sh/v1alpha1").is_success)


def test_keda_is_used_where_it_is_installed_and_lets_gpu_stages_go_to_zero(keda_kind, release):
    release.apply("install", {"stages.annotator.concurrency": 4})

    scaled = {name: item["spec"] for name, item in release.by_component("keda.sh/v1alpha1", "scaledobjects").items()}
    assert set(scaled) == STAGES
    assert {name for name, spec in scaled.items() if spec["minReplicaCount"] == 0} == GPU_STAGES
    assert scaled["annotator"]["triggers"][0]["metadata"] == {
        "url": f"http://mcbm-orchestrator.{release.namespace}.svc:8000/v1/demand",
        "valueLocation": "annotator",
        "targetValue": "4",
    }
    assert set(release.by_component("autoscaling/v2", "horizontalpodautoscalers")) == {"inference"}

    release.apply("upgrade", {"llm": {"url": "https://llm.example/v1", "concurrency": 48}})

    scaled = release.by_component("keda.sh/v1alpha1", "scaledobjects")
    targets = {name: item["spec"]["triggers"][0]["metadata"]["targetValue"] for name, item in scaled.items()}
    assert targets == dict.fromkeys(STAGES, "1") | {"concept-namer": "6", "annotator": "6"}


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image.registry": ""}, "Set image.registry"),
        ({"stages.annotator.maxReplica": 3}, "maxReplica"),
        ({"stages.anotator.maxReplicas": 3}, "anotator"),
        ({"stages.annotator.minReplicas": 20}, "above its maxReplicas 16"),
        ({"stages.annotator.gpu": True}, "/stages/annotator/gpu"),
        ({"inference.memory": "2048"}, "/inference/memory"),
        ({"s3.endpoint": "s3.example"}, "/s3/endpoint"),
        ({"ingress.enabled": True}, "Set ingress.host"),
    ],
)
def test_a_mistaken_value_is_refused_by_name(release, values, message):
    result = release.helm("install", release.name, CHART, *set_flags(values))

    assert result.returncode != 0
    assert message in result.stderr


def test_the_chart_lints_and_asks_for_this_versions_images(cluster):
    result = helm("lint", "--strict", CHART, *set_flags({}), kubeconfig=cluster.kubeconfig)

    assert result.returncode == 0, result.stdout
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version("mcbm")
