"""What a caller may ask of a server. Nothing here lets it name one of the server's own files or addresses."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from mcbm.errors import ForbiddenError, InputError
from mcbm.settings.files import resolve
from mcbm.settings.run import FitSettings, RunSettings
from mcbm.settings.service import OrchestratorSettings
from mcbm.store import Ref

MAX_UPLOAD_BYTES = 2 * 2**30
NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
OBJECT = r"objects/[0-9a-f]{64}\.[a-z]{1,12}"
# A `Path` keeps one of the two slashes, and paths are how the command line and the settings carry these addresses.
_S3 = re.compile(r"s3://?([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])(?:/([^\x00-\x1f]{0,1024}))?")
# Any other hub repository could be the caller's own, and a model's configuration can name local files.
_LIBRARY_MODEL = re.compile(r"(timm/|torchvision/)?\w[\w.-]*", re.ASCII)


class RunRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", ser_json_inf_nan="constants")

    name: Annotated[str, Field(pattern=f"^{NAME}$", description="The finished model is served under this name")]
    data: str | None = Field(None, description="`s3://bucket/folder`, or a CSV in such a folder")
    dataset: Ref[Any] | None = Field(None, description="Instead of `data`: what `mcbm fit --server` uploaded")
    settings: dict[str, Any] = Field({}, description="As in a settings file", examples=[{"ncc": 5}])

    def checked_settings(self, server: OrchestratorSettings) -> RunSettings:
        """The run's settings, which are `FitSettings` where the server is to read the data itself."""
        settings = resolve(RunSettings if self.data is None else FitSettings, self.settings)
        server.check_model("image_text_model", settings.image_text_model)
        server.check_model("part_model", settings.part_model)
        if settings.judge:
            server.check_model("image_text_model", settings.judge)
        server.check_model("text_model", settings.llm.text_model)
        if self.data is not None and isinstance(settings, FitSettings):
            locate(self.data, server)
            _check_files(settings, server)
        if settings.llm.model is None:
            return settings
        if server.llm_url is None:
            raise ForbiddenError("This server has no LLM. Fit without --llm, or have the operator set MCBM_LLM_URL.")
        if settings.llm.url not in (None, server.llm_url):
            raise ForbiddenError("This server talks only to its own LLM, at MCBM_LLM_URL. Leave out --llm-url.")
        return settings.model_copy(update={"llm": settings.llm.model_copy(update={"url": server.llm_url})})


def in_s3(data: Path) -> bool:
    return data.parts[:1] == ("s3:",)


def locate(address: str, server: OrchestratorSettings) -> tuple[str, str]:
    """The bucket and key of an `s3://` address that runs may read."""
    found = _S3.fullmatch(address)
    if not found or ".." in address.split("/"):
        raise InputError(f"{address!r:.100} is not an address such as s3://bucket/folder. A server reads no other.")
    if found[1] not in server.data_buckets:
        raise ForbiddenError(f"Runs may not read the bucket {found[1]}. Have the operator add it to MCBM_DATA_BUCKETS.")
    return found[1], (found[2] or "").strip("/")


def files_of(settings: FitSettings) -> dict[str, Path]:
    return {name: value for name, value in settings if isinstance(value, Path)}


def _check_files(settings: FitSettings, server: OrchestratorSettings) -> None:
    if settings.store is not None:
        raise InputError("A server keeps results in its own store. Leave out the setting `store`.")
    for path in files_of(settings).values():
        if not re.fullmatch(OBJECT, path.as_posix()):
            locate(path.as_posix(), server)
    if settings.weights is not None and settings.weights.suffix != ".safetensors":
        raise InputError("A server opens only .safetensors checkpoints. Convert yours, or fit from local images.")
    model = settings.model
    if model not in server.classifiers and (
        len(model) > 100 or not _LIBRARY_MODEL.fullmatch(model) or Path(model).exists()
    ):
        raise ForbiddenError(
            f"This server does not load the model {model!r:.100}. Name a timm or torchvision model, fit from local "
            "images with --server, or have the operator add it to MCBM_CLASSIFIERS."
        )
