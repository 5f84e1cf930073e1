"""The phrases that the local namer may use as names, in families of alternatives."""

from mcbm.services.concept_namer.vocabulary.builtin import domains
from mcbm.services.concept_namer.vocabulary.custom import from_lines
from mcbm.services.concept_namer.vocabulary.phrases import KINDS, Domain, Phrase

__all__ = ["KINDS", "Domain", "Phrase", "domains", "from_lines"]
