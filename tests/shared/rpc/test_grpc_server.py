import asyncio
import contextlib

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from mcbm import errors
from mcbm.rpc.server import grpc_server
from mcbm.rpc.status import error_from
from mcbm.serving.access import Access


@contextlib.asynccontextmanager
async def serving(behaviour, key=None, handler=grpc.unary_unary_rpc_method_handler):
    def add(server):
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("t.T", {"Do": handler(behaviour)})])

    async with contextlib.AsyncExitStack() as stack:
        server = await stack.enter_async_context(grpc_server({"t.T": add}, Access(key=key), 0))
        async with grpc.aio.insecure_channel(f"127.0.0.1:{server.port}", [("grpc.enable_http_proxy", 0)]) as channel:
            yield channel, server, stack


async def echo(request, context):
    return request


def failure_of(error):
    async def fail(request, context):
        yield b"first"
        raise error

    async def scenario():
        async with serving(fail, handler=grpc.unary_stream_rpc_method_handler) as (channel, *_):
            with pytest.raises(grpc.RpcError) as failure:
                [message async for message in channel.unary_stream("/t.T/Do")(b"")]
            return error_from(failure.value)

    return asyncio.run(scenario())


@pytest.mark.parametrize("name", ["Mcbm", "Input", "TooLarge", "NotFound", "Busy", "Unavailable", "Forbidden"])
def test_an_error_arrives_as_the_kind_that_was_raised(name):
    kind = getattr(errors, f"{name}Error")

    error = failure_of(kind("Do this × that."))

    assert (type(error), str(error)) == (kind, "Do this × that.")


def test_a_fault_of_ours_tells_the_caller_nothing_of_its_cause():
    assert str(failure_of(KeyError("a secret"))) == "INTERNAL: The server failed. Its log says why."


def test_the_key_is_needed_for_all_but_health():
    async def scenario():
        async with serving(echo, key="sesame") as (channel, server, _):
            call, check = channel.unary_unary("/t.T/Do"), health_pb2_grpc.HealthStub(channel).Check
            assert await call(b"hi", metadata=[("authorization", "Bearer sesame")]) == b"hi"
            for metadata in ([], [("authorization", "Bearer sesam")]):
                with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                    await call(b"hi", metadata=metadata)
            request, states = health_pb2.HealthCheckRequest(service="t.T"), health_pb2.HealthCheckResponse
            assert (await check(request)).status == states.SERVING
            await server.stop_being_ready()
            assert (await check(request)).status == states.NOT_SERVING

    asyncio.run(scenario())


def test_a_running_call_finishes_when_the_server_stops():
    async def scenario():
        started = asyncio.Event()

        async def slow(request, context):
            started.set()
            await asyncio.sleep(0.2)
            return request

        async with serving(slow) as (channel, _, stack):
            call = channel.unary_unary("/t.T/Do")(b"hi")
            await started.wait()
            await stack.aclose()
            return await call

    assert asyncio.run(scenario()) == b"hi"


def test_a_port_in_use_is_not_shared():
    async def scenario():
        async with serving(echo) as (_, server, _), grpc_server({}, Access(), server.port):
            pass

    with pytest.raises(errors.UnavailableError, match="Cannot listen"):
        asyncio.run(scenario())
