"""The REST API and the web page."""

import base64
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Request, Response
from fastapi import Path as InPath
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from mcbm import errors
from mcbm.services.inference.explanation import Batch, Explanation
from mcbm.services.inference.render.colours import STYLESHEET
from mcbm.services.inference.serving import openapi
from mcbm.services.inference.serving.handler import Handler
from mcbm.services.inference.serving.limits import MAX_REQUEST_BYTES
from mcbm.services.inference.serving.query import from_query
from mcbm.services.inference.serving.registry import ConceptInfo, ModelInfo
from mcbm.services.inference.serving.uploads import read_uploads
from mcbm.serving.access import Access
from mcbm.serving.http import create_app, problems

_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}
_UNKNOWN = problems(errors.NotFoundError, errors.InputError)
_REFUSALS = _UNKNOWN | problems(errors.TooLargeError, errors.BusyError)

ModelName = Annotated[str, InPath(description="The name of the run's folder", examples=["birds"])]


class Models(BaseModel):
    models: list[ModelInfo]


class Concepts(BaseModel):
    concepts: list[ConceptInfo]


class Examples(BaseModel):
    concept_id: int
    name: str
    jpegs: list[str] = Field(description="JPEG files in base64, clearest first, with its heat map if it reads a place")


def rest_app(handler: Handler, access: Access, ready: Callable[[], bool] = lambda: True) -> FastAPI:
    app = create_app(
        "mcbm",
        access,
        description=openapi.DESCRIPTION,
        ready=ready,
        public=["/", "/page/"],
        max_body_bytes=MAX_REQUEST_BYTES,
    )
    registry = handler.registry

    # These read their own body and query: FastAPI would do all of that before a full server could refuse.
    @app.post("/v1/models/{model}/explain", response_model=Explanation, **_documented(openapi.ONE, openapi.EXPLANATION))
    async def explain(model: ModelName, request: Request) -> Response:
        """Predict an image's class, and list the concepts that decided it."""
        with handler.admission() as admitted:
            uploads = await read_uploads(request, lambda size: handler.hold(admitted, size=size))
            return _json(await handler.explain(admitted, model, uploads, from_query(request.scope["query_string"])))

    @app.post("/v1/models/{model}/explain-batch", response_model=Batch, **_documented(openapi.MANY, openapi.BATCH))
    async def explain_batch(model: ModelName, request: Request) -> Response:
        """Explain several images. One that cannot be read fails alone."""
        with handler.admission() as admitted:
            uploads = await read_uploads(request, lambda size: handler.hold(admitted, size=size))
            return _json(
                await handler.explain_batch(admitted, model, uploads, from_query(request.scope["query_string"]))
            )

    @app.get("/v1/models", tags=["models"])
    async def list_models() -> Models:
        return Models(models=registry.describe_all())

    @app.get("/v1/models/{model}", tags=["models"], responses=_UNKNOWN)
    async def get_model(model: ModelName) -> ModelInfo:
        return registry.describe(registry.get(model))

    @app.get("/v1/models/{model}/concepts", tags=["models"], responses=_UNKNOWN)
    async def list_concepts(model: ModelName) -> Concepts:
        """Every concept, with the evidence for its name."""
        return Concepts(concepts=registry.concepts(model))

    @app.get(
        "/v1/models/{model}/concepts/{concept:path}/examples",
        tags=["models"],
        responses=_UNKNOWN | problems(errors.ForbiddenError),
    )
    async def list_examples(
        model: ModelName, concept: Annotated[str, InPath(description="A name, id or phrase")]
    ) -> Examples:
        """Training images that show a concept. The server must have been started with `--examples`."""
        index, name, files = await registry.examples(model, concept)
        return Examples(concept_id=index, name=name, jpegs=[base64.b64encode(file).decode() for file in files])

    @app.post("/v1/preview", include_in_schema=False)
    async def preview(request: Request) -> Response:
        """For the page: browsers show no TIFF, and differ on rotation, which would misplace a heat map."""
        with handler.admission() as admitted:
            uploads = await read_uploads(request, lambda size: handler.hold(admitted, size=size))
            return Response(await handler.preview(admitted, uploads), media_type="image/jpeg")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers=_PAGE_HEADERS)

    @app.get("/page/colours.css", include_in_schema=False)
    async def colours() -> Response:
        return Response(STYLESHEET, media_type="text/css")

    app.mount("/page", StaticFiles(directory=_PAGE))
    return app


def _documented(body: dict[str, Any], example: dict[str, Any]) -> dict[str, Any]:
    return {
        "tags": ["explanations"],
        "responses": {200: {"content": {"application/json": {"example": example}}}, **_REFUSALS},
        "openapi_extra": {"requestBody": body, "parameters": openapi.OPTIONS},
    }


def _json(answer: BaseModel) -> Response:
    return Response(answer.model_dump_json(exclude_none=True), media_type="application/json")
