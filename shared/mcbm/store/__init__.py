"""Immutable artifacts, keyed by content, on any back end that holds named bytes."""

from mcbm.store.artifact import Artifact, Ref
from mcbm.store.blobs import Blobs
from mcbm.store.folder import FolderBlobs
from mcbm.store.store import Store

__all__ = ["Artifact", "Blobs", "FolderBlobs", "Ref", "Store"]
