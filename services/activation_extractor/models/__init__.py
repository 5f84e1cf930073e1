"""Take a user's classifier apart into a stored backbone and one linear head, and match the head to their classes."""

from mcbm.services.activation_extractor.models.classifier import Classifier, load_classifier
from mcbm.services.activation_extractor.models.head import AlignedHead, NoHead, align_head
from mcbm.services.activation_extractor.models.head_check import check_head

__all__ = ["AlignedHead", "Classifier", "NoHead", "align_head", "check_head", "load_classifier"]
