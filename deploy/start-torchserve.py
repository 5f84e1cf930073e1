#!/usr/bin/env python3
"""Serve the store's models with TorchServe. A model that is finished later is served after a restart."""

import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from mcbm.services.inference.serving.limits import MAX_REQUEST_BYTES
from mcbm.services.inference.serving.sources import StoreSource
from mcbm.services.inference.torchserve import archive, archive_name
from mcbm.settings.service import S3Settings, ServiceSettings
from mcbm.store import Store
from mcbm.store.s3 import S3Blobs


def main() -> int:
    settings = ServiceSettings.read()  # insists on MCBM_API_KEY, which the handler asks of every caller
    store, folder = Store(S3Blobs(S3Settings.read())), Path(tempfile.mkdtemp())
    source, models = StoreSource(store), folder / "models"  # TorchServe takes any folder in here for a model
    models.mkdir()
    for name in source.names():
        (models / f"{archive_name(name)}.mar").write_bytes(archive(store.load(source.current(name)), name))
    properties = {
        "inference_address": f"http://{settings.access.address(settings.port)}",
        # These have no key, so they stay inside the container.
        "management_address": f"unix:{folder}/management",
        "metrics_address": f"unix:{folder}/metrics",
        "grpc_inference_port": 0,
        "grpc_management_port": 0,
        "model_store": models,
        "load_models": "all",
        "max_request_size": MAX_REQUEST_BYTES,
        "disable_system_metrics": "true",
    }
    config = folder / "config.properties"
    config.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
    # TorchServe's launcher passes no signal on to the server.
    signal.signal(signal.SIGTERM, lambda *_: subprocess.run(["torchserve", "--stop"], check=False))
    flags = ["--start", "--foreground", "--no-config-snapshots", "--disable-token-auth"]
    return subprocess.run(["torchserve", *flags, "--ts-config", config], cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
