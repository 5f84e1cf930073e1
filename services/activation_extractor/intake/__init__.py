"""Turn a user's folder or CSV into a checked list of labelled images with leak-free splits."""

from mcbm.services.activation_extractor.intake.catalog import read_catalog
from mcbm.services.activation_extractor.intake.files import check_damage
from mcbm.services.activation_extractor.intake.records import Catalog, Duplicate, Photo, Skipped

__all__ = ["Catalog", "Duplicate", "Photo", "Skipped", "check_damage", "read_catalog"]
