import asyncio
import time
from types import SimpleNamespace

import numpy as np
import torch

from mcbm.errors import McbmError
from mcbm.services.inference.reading import Input
from mcbm.services.inference.serving.batcher import Batcher, Upload
from mcbm.services.inference.serving.solo import Solo

USUAL = torch.get_num_threads()
ALL = USUAL + 1


class Timed:
    """A predictor that notes how many threads each call had, and takes a set time with each number."""

    name = version = "timed"

    def __init__(self, seconds, precision="float32"):
        self.seconds, self.threads, self.backbone = seconds, [], SimpleNamespace(precision=precision)

    def read(self, data, name):
        return Input(name, np.empty(0), (0, 0, 1, 1))

    def answer(self, inputs, questions):
        self.threads.append(threads := torch.get_num_threads())
        time.sleep(self.seconds[threads])
        return [McbmError("no answer is needed") for _ in inputs]


def threads_used(predictor, requests):
    """`requests` holds the number of images in each, and they are sent one after another."""

    async def send():
        for images in requests:
            await batcher.explain(predictor, [Upload("image", b"")] * images, None)

    batcher = Batcher(workers=2, largest_batch=1, solo=Solo(ALL))
    asyncio.run(send())
    batcher.close()
    return predictor.threads


def test_a_lone_request_gets_every_core_and_a_crowd_shares_them():
    used = threads_used(Timed({USUAL: 0.2, ALL: 0}), [1, 1, 1, 2, 1])

    assert used == [USUAL, ALL, ALL, USUAL, USUAL, USUAL]
    assert torch.get_num_threads() == USUAL


def test_every_core_is_given_up_where_it_is_slower():
    assert threads_used(Timed({USUAL: 0, ALL: 0.2}), [1] * 4) == [USUAL, ALL, USUAL, USUAL]


def test_bfloat16_always_has_the_same_threads():
    assert threads_used(Timed({USUAL: 0.02, ALL: 0}, "bfloat16"), [1] * 3) == [USUAL] * 3
