"""What a user can set."""

from typing import Literal

Precision = Literal["float32", "bfloat16"]
