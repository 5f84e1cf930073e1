"""`mcbm serve` under ten times the clients that its queue holds, and then SIGTERM under that load."""

import asyncio
import resource
import statistics
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks.harness.serve_load import Tally, load, milliseconds, photos
from benchmarks.harness.serve_processes import Server, mcbm_serve
from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row


def run(bench: Bench) -> list[Row]:
    return overload(bench.fit(bench.main_set), photos(bench))


def overload(folder: Path, jpegs: Sequence[bytes], seconds: float = 60, queue: int = 128) -> list[Row]:
    clients, (_, most_files) = 10 * queue, resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 10_000), most_files))
    with mcbm_serve(folder, f"--queue={queue}") as server:
        url = f"{server.url}/v1/models/{folder.name}/explain"
        tally, memory = asyncio.run(_watched(server, url, jpegs, clients, seconds))
        stopping = asyncio.run(terminated(server, url, jpegs, clients))
        status = server.process.wait(60)
    sixth = len(memory) // 6
    early, late = statistics.median(memory[sixth : 2 * sixth]), statistics.median(memory[-sixth:])
    sent = len(tally.answered) + len(tally.refused) + tally.lost + tally.unconnected
    work = f"{clients:,} clients for {seconds:.0f} s"
    return [
        Row(f"{work}: answered", tally.rate, unit="images/s", note=f"p99 {milliseconds(tally.answered, 99):.0f} ms"),
        Row(
            f"{work}: time to a refusal, p99",
            milliseconds(tally.refused, 99),
            unit="ms",
            note=f"p50 {milliseconds(tally.refused, 50):.1f} ms; {len(tally.refused):,} refusals",
        ),
        Row(
            f"{work}: neither answered nor refused",
            tally.lost + tally.unconnected,
            unit="requests",
            note=f"of {sent:,}",
        ),
        Row(
            f"{work}: growth in memory",
            late - early,
            unit="MB",
            note=f"{early:.0f} MB in the second sixth, {late:.0f} MB in the last; peak {max(memory):.0f} MB",
        ),
        Row(
            "SIGTERM under that load: lost",
            stopping.lost,
            unit="requests",
            note=f"{len(stopping.answered):,} answered, {len(stopping.refused):,} refused; exit status {status}",
        ),
    ]


async def terminated(server: Server, url: str, jpegs: Sequence[bytes], clients: int, after: float = 3) -> Tally:
    """Load the server, signal it, and go on until no client can connect."""
    asyncio.get_running_loop().call_later(after, server.process.terminate)
    return await load(url, jpegs, clients, after + 60)


async def _watched(
    server: Server, url: str, jpegs: Sequence[bytes], clients: int, seconds: float
) -> tuple[Tally, list[float]]:
    process, megabytes = psutil.Process(server.process.pid), []
    loading = asyncio.create_task(load(url, jpegs, clients, seconds))
    while not loading.done():
        megabytes.append(process.memory_info().rss / 2**20)
        await asyncio.sleep(0.25)
    return loading.result(), megabytes
