"""mcbm stack"""

from pathlib import Path
from typing import Annotated

from typer import Option, echo


def stack(
    home: Annotated[Path, Option(metavar="FOLDER", help="Keeps the store, the keys and the logs.")] = Path(
        "runs/stack"
    ),
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="Of the runs API.")] = 8080,
    inference_port: Annotated[int, Option(metavar="N", min=0, max=65535, help="Of REST inference.")] = 8000,
    grpc_port: Annotated[int, Option(metavar="N", min=0, max=65535, help="Of gRPC inference.")] = 50051,
    s3_port: Annotated[int, Option(metavar="N", min=0, max=65535, help="Of MinIO; 0 is any free one.")] = 0,
    annotators: Annotated[int, Option(metavar="N", min=1, max=64, help="Replicas that label images.")] = 1,
    extractors: Annotated[int, Option(metavar="N", min=1, max=64, help="Replicas that extract features.")] = 1,
) -> None:
    """Run MinIO, the six services and the orchestrator on this machine, until Ctrl-C."""
    import contextlib
    import shlex
    import signal
    import time

    from mcbm.services.cli.local_stack import DATA_BUCKET, Stack
    from mcbm.serving.access import api_key

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    replicas = {"annotator": annotators, "activation_extractor": extractors}
    ports = {"port": port, "inference_port": inference_port, "grpc_port": grpc_port, "s3_port": s3_port}
    local = Stack(home, replicas=replicas, environment=None, **ports)
    echo(f"Starting. The logs are in {home / 'logs'}.", err=True)
    with contextlib.suppress(KeyboardInterrupt), local:
        runs, inference, minio = (local.members[name] for name in ("orchestrator", "inference", "minio"))
        echo(f"Runs API   {runs.url}")
        echo(f"Inference  {inference.url}, and gRPC on port {inference.grpc_port}")
        echo(f"MinIO      {minio.url}, bucket {DATA_BUCKET}, user mcbm, secret in {local.home / 's3-secret'}\n")
        if api_key() is None:
            echo(f"export MCBM_API_KEY=$(cat {shlex.quote(str(local.home / 'api-key'))})")
        echo(f"mcbm fit DATA --out RUN --server {runs.url}")
        while True:
            time.sleep(2)
            for name in local.revive():
                echo(f"{name} ended, and was started again. See {local.members[name].log}.", err=True)
