"""The stages as a gRPC service."""

from mcbm.rpc.worker import Service
from mcbm.services.concept_namer.stage import STAGES

SERVICE = Service("concept_namer", STAGES)
