import random

import numpy as np
import torch
from PIL import Image

import mcbm
from mcbm.run_folder import RunFolder
from mcbm.services.cbm_trainer.familiarity import measure_familiarity
from mcbm.services.cli.drawn_sample import CLASSES, draw


def test_a_larger_lossless_drawing_is_familiar_and_a_blank_picture_is_not(sample_run):
    predictor, (store, run), rng = mcbm.load(sample_run), RunFolder(sample_run).open_run(), random.Random(0)
    images = [*(draw(parts, rng, side=896).image for parts in CLASSES.values()), Image.new("RGB", (224, 224), "grey")]
    pixels = torch.from_numpy(np.stack([predictor.read(image).pixels for image in images]))

    novelty = measure_familiarity(store.load(run.features), store).novelty(predictor.backbone.run(pixels).features)

    assert (novelty[:-1] > 1).sum() <= 1
    assert novelty[-1] > 1.5
