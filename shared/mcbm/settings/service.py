"""What an operator sets. Services read it from `MCBM_*` environment variables, which docs/stack.md lists."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from mcbm.errors import ForbiddenError, InputError
from mcbm.llm.settings import clean_url
from mcbm.serving.access import Access
from mcbm.settings.run import RunSettings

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
    api_key: SecretStr = Field(min_length=16)
    host: str = "127.0.0.1"
    port: Port = 8000
    grpc_port: Port = 50051
    drain_seconds: float = Field(25, ge=0)
    concurrency: PositiveInt = 1
    llm_tasks: PositiveInt = 8
    image_text_models: Names = Field(default=[RunSettings().image_text_model])
    part_models: Names = Field(default=[RunSettings().part_model])
    text_models: Names = Field(default=[RunSettings().llm.text_model])

    @property
    def access(self) -> Access:
        return Access.from_environment(self.host)

    def check_model(self, kind: Literal["image_text_model", "part_model", "text_model"], name: str) -> None:
        """The name may be a path, so a caller chooses only among the operator's."""
        if name not in (offered := getattr(self, f"{kind}s")):
            raise ForbiddenError(
                f"This server does not offer {name!r:.100} as {kind}. Set it to {' or '.join(offered)}, or have the "
                f"operator add it to MCBM_{kind.upper()}S."
            )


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
    llm_url: Annotated[str, AfterValidator(clean_url)] | None = None
    job_template: Path | None = None
    run_id: str | None = None
    supervised: bool = False  # set for a run that is the orchestrator's child, and must not outlive it

    @property
    def addresses(self) -> dict[str, str]:
        return {service: getattr(self, f"{service}_address") for service in STAGE_SERVICES}
