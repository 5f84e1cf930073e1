"""The stages as a gRPC service."""

from mcbm.rpc.worker import Service
from mcbm.services.activation_extractor.stage import STAGES

SERVICE = Service("activation_extractor", STAGES)
