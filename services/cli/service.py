"""mcbm service"""

from typing import Annotated, Literal

from typer import Argument

Name = Literal[
    "activation-extractor",
    "sae-trainer",
    "concept-namer",
    "annotator",
    "cbm-trainer",
    "inference",
    "orchestrator",
    "run",
]


def service(name: Annotated[Name, Argument(help="`run` is one training run, which the orchestrator starts.")]) -> None:
    """Run one service, set up by the MCBM_* environment variables of docs/stack.md."""
    import asyncio
    from importlib import import_module

    from mcbm.serving.logs import configure_logs
    from mcbm.settings.service import OrchestratorSettings, S3Settings, ServiceSettings

    orchestrating = OrchestratorSettings.read() if name in ("orchestrator", "run") else None
    settings, s3 = orchestrating or ServiceSettings.read(), S3Settings.read()
    configure_logs()

    from mcbm.numerics.cpus import follow_cpu_quota
    from mcbm.store import Store
    from mcbm.store.s3 import S3Blobs

    follow_cpu_quota()
    if orchestrating and name == "run":
        from mcbm.services.orchestrator.runs.job import main

        main(orchestrating, s3)
    elif orchestrating:
        from mcbm.services.orchestrator.runs.rest import serve_runs

        asyncio.run(serve_runs(orchestrating, s3))
    elif name == "inference":
        from mcbm.services.inference.serving import server
        from mcbm.services.inference.serving.limits import ServeOptions
        from mcbm.services.inference.serving.sources import StoreSource

        server.serve(StoreSource(Store(S3Blobs(s3, patience=2))), ServeOptions(no_auth=False))
    else:
        from mcbm.context import Context
        from mcbm.images.stored import StoredPhotos
        from mcbm.llm.endpoint import Endpoint
        from mcbm.rpc.worker import serve

        stages, blobs = import_module(f"mcbm.services.{name.replace('-', '_')}.rpc").SERVICE, S3Blobs(s3)
        context = Context(Store(blobs), photos=StoredPhotos(blobs), llm=Endpoint.for_worker())
        asyncio.run(serve(stages, settings, context))
