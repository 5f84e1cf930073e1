"""The gRPC API."""

import asyncio
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from mcbm.errors import InputError
from mcbm.rpc.v1 import inference_pb2 as pb
from mcbm.services.inference.question import Options
from mcbm.services.inference.serving.batcher import Upload
from mcbm.services.inference.serving.handler import Admission, Handler, upload_deadline
from mcbm.services.inference.serving.limits import MAX_IMAGES

SERVICE = pb.DESCRIPTOR.services_by_name["InferenceService"]
_READERS = 16  # A message's size is unknown until all of it is in memory, so only so many are read at once.

Context = grpc.aio.ServicerContext[Any, Any]


class InferenceService:
    def __init__(self, handler: Handler) -> None:
        self._handler, self._registry = handler, handler.registry
        self._readers = asyncio.Semaphore(_READERS)

    def add_to(self, server: grpc.aio.Server) -> None:
        """Uploads are registered as streams. On the wire that is the same, but a full server can refuse unread."""
        handlers: dict[str, Any] = {}
        for method in SERVICE.methods:
            request, response = (getattr(pb, kind.name) for kind in (method.input_type, method.output_type))
            behaviour, encode = getattr(self, method.name), response.SerializeToString
            if method.name.startswith("Explain"):
                handlers[method.name] = grpc.stream_unary_rpc_method_handler(behaviour, None, encode)
            else:
                handlers[method.name] = grpc.unary_unary_rpc_method_handler(behaviour, request.FromString, encode)
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)])

    async def Explain(self, _: object, context: Context) -> pb.ExplainResponse:
        with self._handler.admission() as admitted:
            request = pb.ExplainRequest()
            await self._read(context, admitted, request)
            uploads = [Upload(request.name, request.image)]
            explanation = await self._handler.explain(admitted, request.model, uploads, _options(request))
        return pb.ExplainResponse(**explanation.model_dump(exclude_none=True))

    async def ExplainBatch(self, _: object, context: Context) -> pb.ExplainBatchResponse:
        with self._handler.admission() as admitted:
            request = pb.ExplainBatchRequest()
            await self._read(context, admitted, request)
            # One past the limit is enough to be refused.
            uploads = [Upload(item.name, item.image) for item in request.images[: MAX_IMAGES + 1]]
            batch = await self._handler.explain_batch(admitted, request.model, uploads, _options(request))
        return pb.ExplainBatchResponse(**batch.model_dump(exclude_none=True))

    async def ListModels(self, request: pb.ListModelsRequest, _: Context) -> pb.ListModelsResponse:
        return pb.ListModelsResponse(models=[info.model_dump() for info in self._registry.describe_all()])

    async def GetModel(self, request: pb.GetModelRequest, _: Context) -> pb.GetModelResponse:
        return pb.GetModelResponse(model=self._registry.describe(self._registry.get(request.model)).model_dump())

    async def ListConcepts(self, request: pb.ListConceptsRequest, _: Context) -> pb.ListConceptsResponse:
        return pb.ListConceptsResponse(concepts=[info.model_dump() for info in self._registry.concepts(request.model)])

    async def ListExamples(self, request: pb.ListExamplesRequest, _: Context) -> pb.ListExamplesResponse:
        index, name, files = await self._registry.examples(request.model, request.concept)
        return pb.ListExamplesResponse(concept_id=index, name=name, jpegs=files)

    async def _read(
        self, context: Context, admitted: Admission, request: pb.ExplainRequest | pb.ExplainBatchRequest
    ) -> None:
        self._handler.hold(admitted, images=1)
        async with upload_deadline(), self._readers:
            data = await context.read()
        if not isinstance(data, bytes):
            raise InputError("The call carried no request, or one past the size limit.")
        self._handler.hold(admitted, size=len(data))
        try:
            request.ParseFromString(data)
        except DecodeError:
            raise InputError(f"The message is not a {request.DESCRIPTOR.name}.") from None


def _options(request: pb.ExplainRequest | pb.ExplainBatchRequest) -> Options:
    return Options(
        top_k=request.top_k if request.HasField("top_k") else 1,
        tau=request.tau if request.HasField("tau") else None,
        scores=request.scores,
        heat_maps=request.heat_maps,
        set=request.set,
        why=request.why if request.HasField("why") else None,
        versus=request.versus if request.HasField("versus") else None,
    )
