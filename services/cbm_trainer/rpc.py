"""The stages as a gRPC service."""

from mcbm.rpc.worker import Service
from mcbm.services.cbm_trainer.stage import STAGES

SERVICE = Service("cbm_trainer", STAGES)
