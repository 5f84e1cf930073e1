"""The stages as a gRPC service."""

from mcbm.rpc.worker import Service
from mcbm.services.annotator.stage import STAGES

SERVICE = Service("annotator", STAGES)
