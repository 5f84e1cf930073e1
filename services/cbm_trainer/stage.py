"""From labels to a finished model."""

from mcbm.context import Stages
from mcbm.llm.tasks import PlanRound
from mcbm.services.cbm_trainer.head.stage import measure_baseline, train_head
from mcbm.services.cbm_trainer.layer.rounds import plan_round
from mcbm.services.cbm_trainer.layer.stage import train_layer
from mcbm.tasks import MeasureBaseline, TrainHead, TrainLayer

STAGES: Stages = {
    TrainLayer: train_layer,
    TrainHead: train_head,
    MeasureBaseline: measure_baseline,
    PlanRound: plan_round,
}
