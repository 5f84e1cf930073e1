"""Run REST and gRPC over one set of models, until told to stop."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator
from typing import NamedTuple

import torch

from mcbm.numerics.cpus import follow_cpu_quota
from mcbm.numerics.device import best_device
from mcbm.rpc.server import grpc_server
from mcbm.services.inference.serving.batcher import Batcher
from mcbm.services.inference.serving.handler import Handler
from mcbm.services.inference.serving.limits import MAX_REQUEST_BYTES, ServeOptions
from mcbm.services.inference.serving.registry import Registry
from mcbm.services.inference.serving.rest import rest_app
from mcbm.services.inference.serving.rpc import SERVICE, InferenceService
from mcbm.services.inference.serving.sources import ModelSource
from mcbm.serving.access import Access
from mcbm.serving.http import http_server
from mcbm.serving.logs import configure_logs, log
from mcbm.serving.shutdown import stop_signal

# Workers share the interpreter's lock, so past a few, cores are better spent inside each worker's operations.
_WORKERS = {"cpu": 4, "cuda": 8}
_LARGEST_BATCH = {"cpu": 8, "cuda": 32}


class Ports(NamedTuple):
    http: int
    grpc: int


def serve(source: ModelSource, options: ServeOptions) -> None:
    """Take over the process until SIGTERM or Ctrl-C, then finish the requests that were accepted."""
    access = Access.from_environment(options.host, options.no_auth)
    configure_logs(options.log_level)
    cpus = follow_cpu_quota()
    workers = options.workers or min(cpus, _WORKERS[best_device().type])
    torch.set_num_threads(max(1, cpus // workers))

    async def until_stopped() -> None:
        stop = stop_signal()
        async with running(source, options, access, workers) as ports:
            gc.freeze()  # Or each full collection would walk torch's modules, and stall every request.
            url, grpc = f"http://{access.address(ports.http)}", access.address(ports.grpc)
            log.info("serving", url=url, grpc=grpc, workers=workers, threads=torch.get_num_threads())
            await stop.wait()
            log.info("draining")
        log.info("stopped")

    # Not uvloop: it takes one new connection each time round the loop, so under overload callers would wait unheard.
    asyncio.run(until_stopped())


@contextlib.asynccontextmanager
async def running(source: ModelSource, options: ServeOptions, access: Access, workers: int) -> AsyncIterator[Ports]:
    """Serve inside the block. Models are loaded and warm before a port opens."""
    registry, draining = Registry(source, options.examples), False
    await asyncio.to_thread(registry.refresh)
    device = best_device().type
    with contextlib.closing(Batcher(workers, _LARGEST_BATCH[device])) as batcher:
        handler = Handler(registry, batcher, options.queue)
        app = rest_app(handler, access, ready=lambda: registry.listed and not draining)
        services = {SERVICE.full_name: InferenceService(handler).add_to}
        async with (
            grpc_server(services, access, options.grpc_port, max_message_bytes=MAX_REQUEST_BYTES) as rpc,
            http_server(app, access, options.port) as port,
        ):
            following = asyncio.create_task(registry.follow())
            try:
                yield Ports(port, rpc.port)
            finally:
                draining = True
                following.cancel()
                await rpc.stop_being_ready()
                await asyncio.sleep(options.drain_delay)
