"""The stages as a gRPC service."""

from mcbm.rpc.worker import Service
from mcbm.services.sae_trainer.stage import STAGES

SERVICE = Service("sae_trainer", STAGES)
