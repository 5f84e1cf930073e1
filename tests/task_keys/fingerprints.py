"""Short summaries of tasks and artifacts that rounding does not change, as it would change their hashes."""

import hashlib
import re

import numpy as np
import pyarrow as pa
import torch
from pydantic import BaseModel

from mcbm.store import Ref

TOLERANCE = 2e-4
REPLY = re.compile(r"llm/replies/\w+")  # its hash covers the server's address, and references


class Fingerprints:
    """A fingerprint is a hash of all that is exact, followed by two random projections of the real numbers."""

    def __init__(self, store, words):
        self._store, self._words, self._known = store, words, {}

    def of(self, value, exact=False):
        """With `exact`, the value's own real numbers are settings, which nothing has rounded."""
        digest, sums = hashlib.sha256(), np.zeros(2)
        for path, leaf in self._leaves(value, ""):
            if isinstance(leaf, Ref):
                if leaf not in self._known:
                    self._known[leaf] = self.of(self._store.load(leaf))
                leaf, *numbers = self._known[leaf]
                sums += numbers * _weights(path, 1)[:, 0]
            elif (isinstance(leaf, float) and not exact) or (
                isinstance(leaf, torch.Tensor) and leaf.is_floating_point()
            ):
                numbers = torch.as_tensor(leaf).double().nan_to_num(7, 8, -8).asinh()
                sums += _weights(path, numbers.numel()) @ numbers.flatten().numpy()
                leaf = tuple(numbers.shape)
            elif isinstance(leaf, torch.Tensor):
                leaf = leaf.tolist()
            elif isinstance(leaf, str):
                for text, word in self._words.items():
                    leaf = REPLY.sub("", leaf).replace(text, word)
            digest.update(repr((path, leaf)).encode())
        return [digest.hexdigest()[:12], *sums.round(6).tolist()]

    def _leaves(self, value, path):
        if isinstance(value, BaseModel | pa.Table):
            value = _stored_fields(value) if isinstance(value, BaseModel) else value.to_pydict()
        if isinstance(value, dict | list | tuple):
            for key, part in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
                yield from self._leaves(part, f"{path}/{key}")
        else:
            yield path, value


def _stored_fields(model):
    """A field that was added to an artifact is not stored while it has its default, so it changes no result."""
    fields = type(model).model_fields
    return {name: value for name, value in model if not ((unset := fields[name].exclude_if) and unset(value))}


def _weights(path, count):
    seed = int(hashlib.sha256(path.encode()).hexdigest()[:8], 16)
    return np.random.RandomState(seed).choice([-1, 1], (2, count)) / max(count, 1) ** 0.5


def alike(first, second):
    return first[0] == second[0] and np.allclose(first[1:], second[1:], rtol=0, atol=TOLERANCE)
