"""mcbm serve"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def serve(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Each model is named after its folder.")],
    host: Annotated[str | None, Option(metavar="ADDRESS", help="Where to listen.  [default: 127.0.0.1]")] = None,
    port: Annotated[int | None, Option(metavar="N", help="For REST and the web page.  [default: 8000]")] = None,
    grpc_port: Annotated[int | None, Option(metavar="N", help="For gRPC.  [default: 50051]")] = None,
    examples: Annotated[bool, Option("--examples", help="Show callers training images of each concept.")] = False,
    no_auth: Annotated[bool, Option("--no-auth", help="Serve other machines without MCBM_API_KEY.")] = False,
    queue: Annotated[int | None, Option(metavar="N", help="Images to hold before refusing.  [default: 128]")] = None,
    workers: Annotated[int | None, Option(metavar="N", help="Batches at once.  [default: one a core, to 4]")] = None,
    drain_delay: Annotated[
        float | None, Option(metavar="SECONDS", help="After SIGTERM, serve this long while not ready.  [default: 0]")
    ] = None,
    log_level: Annotated[str | None, Option(metavar="LEVEL", help="debug, info, warning or error.")] = None,
) -> None:
    """Serve explained predictions over REST and gRPC, with a web page.

    Each option can also be set by a variable, such as MCBM_GRPC_PORT. With MCBM_API_KEY set, callers must send it.
    """
    from mcbm.services.inference.serving.limits import ServeOptions
    from mcbm.serving.access import Access

    options = ServeOptions.given(
        host=host,
        port=port,
        grpc_port=grpc_port,
        examples=examples or None,
        no_auth=no_auth or None,
        queue=queue,
        workers=workers,
        drain_delay=drain_delay,
        log_level=log_level,
    )
    Access.from_environment(options.host, options.no_auth)  # so that a refusal does not wait for torch to load

    from mcbm.services.inference.serving import server
    from mcbm.services.inference.serving.sources import RunSource

    server.serve(RunSource(runs), options)
