"""How a server is started, and its limits. Importing this does not import torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from mcbm.errors import InputError
from mcbm.images.decode import MAX_BYTES

MAX_IMAGES = 64  # in one request
MAX_PREDICTIONS = 4096  # in one request: images × top_k
MAX_REQUEST_BYTES = MAX_BYTES + 2**19  # the images, with room for what wraps them
MAX_QUEUED_BYTES = 512 * 2**20
UPLOAD_SECONDS = 120

Port = Annotated[int, Field(ge=0, le=65535)]


class ServeOptions(BaseSettings):
    """A field that is not given is read from its `MCBM_` variable."""

    model_config = SettingsConfigDict(env_prefix="MCBM_", env_ignore_empty=True, frozen=True)

    host: str = "127.0.0.1"
    port: Port = 8000
    grpc_port: Port = 50051
    no_auth: bool = False
    examples: bool = False
    queue: int = Field(128, ge=1)  # images that are waiting or being explained
    workers: int | None = Field(None, ge=1, le=256)
    drain_delay: float = Field(0, ge=0)  # seconds of serving while not ready, for a load balancer to notice
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @classmethod
    def given(cls, **values: Any) -> Self:
        """From a command line, where None means that an option was left out."""
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            raise InputError(f"--{name.replace('_', '-')} or MCBM_{name.upper()}: {problem['msg']}.") from None
