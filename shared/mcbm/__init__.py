"""Turn a trained image classifier into one that explains every prediction with a few named concepts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mcbm.errors import McbmError
    from mcbm.services.cbm_trainer.head.elastic_net import elastic_net
    from mcbm.services.cbm_trainer.head.ncc import ncc, nec
    from mcbm.services.inference.explanation import Explanation
    from mcbm.services.inference.predictor import Predictor, load
    from mcbm.services.orchestrator.api import fit
    from mcbm.services.review.api import review

__all__ = ["Explanation", "McbmError", "Predictor", "elastic_net", "fit", "load", "ncc", "nec", "review"]

# Imported on first use: torch takes seconds, and `mcbm --help` should not wait for it.
_HOMES = {
    "McbmError": "errors",
    "elastic_net": "services.cbm_trainer.head.elastic_net",
    "ncc": "services.cbm_trainer.head.ncc",
    "nec": "services.cbm_trainer.head.ncc",
    "Explanation": "services.inference.explanation",
    "Predictor": "services.inference.predictor",
    "load": "services.inference.predictor",
    "fit": "services.orchestrator.api",
    "review": "services.review.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mcbm' has no attribute {name!r}")
    return getattr(import_module(f"mcbm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
