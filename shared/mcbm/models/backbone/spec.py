"""What a backbone is, without its weights. Importing this does not import torch."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from mcbm.images.preprocess import Preprocess

Family = Literal["timm", "torchvision", "transformers", "exported"]


class BackboneSpec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    family: Family
    """The library that defined the model. Running it needs none of them: its layers are in the blob."""
    architecture: str
    name: str
    """For display. It holds no local path."""
    preprocess: Preprocess
    width: PositiveInt
    """The number of features."""
    needs_float32: bool = Field(False, exclude_if=lambda needed: not needed)
    """It runs in float32 whatever the run's precision, since bfloat16 would change its head's answers."""

    @property
    def exported(self) -> bool:
        """Whether the graph was exported from a user's own module, not from a library's architecture."""
        return self.family == "exported"
