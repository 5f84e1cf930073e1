"""A request that has the server to itself gets every core."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from mcbm.services.inference.explanation import Explanation
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.question import Question
from mcbm.services.inference.reading import Input

_REST, _LONGEST_REST = 100, 60  # times the time lost, so that trying again costs about 1%; and in seconds


class Solo:
    """torch keeps a number of threads for each calling thread, so this is one more thread, with all of them.

    Those threads spin as they wait for each other. Where another program holds a core that is ten times slower than
    one thread, so after any loss they are rested.
    """

    def __init__(self, threads: int) -> None:
        usual = torch.get_num_threads()
        self._thread = ThreadPoolExecutor(1, "solo")
        self._thread.submit(torch.get_num_threads).result()  # A thread's first call would undo an earlier setting.
        self._thread.submit(torch.set_num_threads, threads).result()
        torch.set_num_threads(usual)  # for threads that start later
        self._best: dict[str, tuple[str, float]] = {}  # by model: its version, and a worker's least seconds an image
        self._rested_until = 0.0

    def answer(self, predictor: Predictor, inputs: Sequence[Input], questions: Sequence[Question]) -> list[Explanation]:
        """As `Predictor.answer`. Only one worker may call this at a time."""
        start, (version, best) = time.monotonic(), self._best.get(predictor.name, (None, 0.0))
        known = version == predictor.version
        if known and start >= self._rested_until:
            answers = self._thread.submit(predictor.answer, inputs, questions).result()
            end = time.monotonic()
            self._rested_until = end + min(_LONGEST_REST, _REST * (end - start - best * len(inputs)))
        else:
            answers = predictor.answer(inputs, questions)
            seconds = (time.monotonic() - start) / len(inputs)
            self._best[predictor.name] = predictor.version, min(best, seconds) if known else seconds
        return answers

    def close(self) -> None:
        self._thread.shutdown()
