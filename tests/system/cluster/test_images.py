"""The Dockerfile and the Compose file, as far as they can be checked without a container engine."""

import os
import re
import subprocess
import sys
from importlib.metadata import packages_distributions
from unittest.mock import patch

import grimp
import pytest
import yaml
from packaging.utils import canonicalize_name

from mcbm.settings.service import STAGE_SERVICES, OrchestratorSettings, S3Settings, ServiceSettings
from tests.system.cluster import images

TARGETS = [*(service.replace("_", "-") for service in STAGE_SERVICES), "inference", "orchestrator"]


@pytest.fixture(scope="module")
def imports():
    return grimp.build_graph("mcbm", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None)


@pytest.fixture(scope="module")
def providers():
    return packages_distributions()


@pytest.mark.parametrize("target", TARGETS)
def test_an_image_has_every_package_that_its_service_imports_however_lazily(target, imports, providers):
    modules = imports.find_descendants(f"mcbm.services.{target.replace('-', '_')}")
    imported = {
        name.partition(".")[0] for module in modules for name in imports.find_modules_directly_imported_by(module)
    }
    installed = images.packages(target).keys()

    needed = imported - sys.stdlib_module_names - {"mcbm"}

    assert needed
    assert [name for name in needed if not installed & set(map(canonicalize_name, providers[name]))] == []


@pytest.mark.parametrize("target", [*TARGETS, "torchserve"])
def test_an_image_is_pinned_by_the_lock_file_and_ends_as_a_user_other_than_root(target):
    lock = (images.DOCKERFILE.parents[1] / "requirements.lock").read_text()
    lines = images.instructions(target)

    assert images.packages(target).keys() <= set(re.findall(r"^([\w-]+)==", lock, re.MULTILINE))
    assert any("PIP_CONSTRAINT=/opt/requirements.lock" in line for line in lines)
    assert [line for line in lines if line.startswith("USER")] == ["USER 10001:10001"]


@pytest.mark.parametrize("module", ["transformers", "timm", "openai", "kubernetes", "pytest"])
def test_inference_cannot_import_what_only_training_needs(module, tmp_path):
    python = images.build("inference", tmp_path / "image") / "python"

    result = subprocess.run([python, "-c", f"import fastapi, {module}"], capture_output=True, text=True, env={})

    assert f"No module named '{module}'" in result.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_compose_gives_a_service_all_its_settings_and_no_default_password(target):
    services = yaml.safe_load(images.DOCKERFILE.with_name("compose.yaml").read_text())["services"]
    service = services[target]
    given = {name: value for name, value in service["environment"].items() if value}
    required = {name: "x" * 16 for name, value in given.items() if value.startswith(f"${{{name}:?")}

    with patch.dict(os.environ, given | required, clear=True):
        settings = (OrchestratorSettings if target == "orchestrator" else ServiceSettings).read()
        addresses = [str(S3Settings.read().endpoint), *getattr(settings, "addresses", {}).values()]

    assert service["build"]["target"] == target
    assert set(required) == {"MCBM_API_KEY", "MCBM_S3_SECRET_KEY"}
    assert {re.search(r"/([\w-]+):\d+", address)[1] for address in addresses} <= set(services)
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
