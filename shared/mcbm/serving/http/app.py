"""A FastAPI application with probes, metrics, documentation and one shape of error."""

from collections.abc import Callable, Collection
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from mcbm.errors import InputError, McbmError, UnavailableError
from mcbm.serving.access import Access
from mcbm.serving.http.guard import Guard
from mcbm.serving.http.status import response_for

_PUBLIC = ("/healthz", "/readyz", "/docs", "/openapi.json", "/docs/static/")


def create_app(
    title: str,
    access: Access,
    *,
    description: str = "",
    ready: Callable[[], bool] = lambda: True,
    public: Collection[str] = (),
    max_body_bytes: int = 2**20,
) -> FastAPI:
    """Routes that are added to it may raise any `McbmError`.

    Args:
        ready: whether `/readyz` should say so.
        public: paths that need no key, besides the probes and the documentation. `/name/` covers a folder.
    """
    app = FastAPIOffline(
        title=title,
        description=description,
        version=version("mcbm"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},  # or the page would call swagger.io
        exception_handlers={McbmError: _refused, RequestValidationError: _invalid},
    )
    app.add_middleware(Guard, access=access, public=[*_PUBLIC, *public], max_body_bytes=max_body_bytes)
    if access.key:
        _document_key(app)

    @app.get("/healthz", tags=["operations"])
    async def healthz() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @app.get("/readyz", tags=["operations"])
    async def readyz() -> dict[str, str]:
        """The server wants work. It answers 503 while it starts or drains."""
        if not ready():
            raise UnavailableError("The server is starting or stopping.")
        return {"status": "ok"}

    @app.get("/metrics", include_in_schema=False)
    async def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return app


def _document_key(app: FastAPI) -> None:
    """Give the documentation its "Authorize" button. The check itself is the guard's."""
    describe = app.openapi

    def openapi() -> dict[str, Any]:
        schema = describe()
        schema.setdefault("components", {})["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"key": []}]}

    app.openapi = openapi  # type: ignore[method-assign]


async def _refused(_: Request, error: McbmError) -> Response:
    return response_for(error)


async def _invalid(_: Request, error: RequestValidationError) -> Response:
    causes = (f"{'.'.join(map(str, item['loc'][1:] or item['loc']))}: {item['msg']}." for item in error.errors()[:5])
    return response_for(InputError(" ".join(causes)))
