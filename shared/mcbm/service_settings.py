"""What an operator sets. Services read it from `MCBM_*` environment variables, which docs/stack.md lists."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, HttpUrl, PositiveFloat, PositiveInt, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from mcbm.errors import InputError
from mcbm.settings import RunSettings

STAGE_SERVICES = ("activation_extractor", "sae_trainer", "concept_namer", "annotator", "cbm_trainer")


def _split(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Names = Annotated[list[str], NoDecode, BeforeValidator(_split)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Environment(BaseSettings):
    # A secret made with `echo` ends in a line break, so values are stripped.
    model_config = SettingsConfigDict(env_prefix="MCBM_", env_ignore_empty=True, str_strip_whitespace=True)

    @classmethod
    def read(cls) -> Self:
        try:
            return cls()
        except ValidationError as error:
            prefix = cls.model_config["env_prefix"]
            faults = (f"{prefix}{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors())
            raise InputError(f"{' '.join(faults)} docs/stack.md lists the environment variables.") from None


class S3Settings(Environment):
    model_config = SettingsConfigDict(env_prefix="MCBM_S3_")

    endpoint: HttpUrl
    bucket: str = "mcbm"
    access_key: str
    secret_key: SecretStr
    region: str | None = None


class ServiceSettings(Environment):
    token: SecretStr = Field(min_length=16)
    host: str = "127.0.0.1"
    http_port: Port = 8000
    grpc_port: Port = 50051
    drain_seconds: float = Field(25, ge=0)
    concurrency: PositiveInt = 1
    image_text_models: Names = Field(default=[RunSettings().image_text_model])
    llm_url: str | None = None

    def check_image_text_model(self, name: str) -> None:
        """The name may be a path, so a caller chooses only among the operator's."""
        if name not in self.image_text_models:
            raise InputError(
                f"This server does not offer the image-text model {name!r:.100}. Set image_text_model to "
                f"{' or '.join(self.image_text_models)}, or have the operator add it to MCBM_IMAGE_TEXT_MODELS."
            )

    def check_llm_url(self, url: str | None) -> None:
        """The LLM key belongs to the operator, and goes to the operator's address alone."""
        if self.llm_url is None:
            raise InputError("This server has no LLM. Fit without --llm, or have the operator set MCBM_LLM_URL.")
        if url is not None and url.rstrip("/") != self.llm_url.rstrip("/"):
            raise InputError("This server talks only to its own LLM address. Leave out --llm-url.")


class OrchestratorSettings(ServiceSettings):
    activation_extractor_address: str
    sae_trainer_address: str
    concept_namer_address: str
    annotator_address: str
    cbm_trainer_address: str
    wait_seconds: PositiveFloat = 3600
    max_runs: PositiveInt = 16
    data_buckets: Names = Field(default=[])
    max_data_gb: PositiveFloat = 50
    classifiers: Names = Field(default=[])
    job_template: Path | None = None
    run_id: str | None = None
    supervised: bool = False  # set for a run that is the orchestrator's child, and must not outlive it

    @property
    def addresses(self) -> dict[str, str]:
        return {service: getattr(self, f"{service}_address") for service in STAGE_SERVICES}
