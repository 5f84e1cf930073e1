import os
import random
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

import mcbm
from mcbm.services.cli.drawn_sample import write_sample

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would every command that the tests start and then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Seed before the fixtures too, so that models with random weights are the same on every run."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def sample_data(tmp_path_factory):
    """The images that `make run` draws."""
    folder = tmp_path_factory.mktemp("sample")
    write_sample(folder)
    return folder


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """A hundred such images, for tests that fit a model of their own."""
    folder = tmp_path_factory.mktemp("small")
    write_sample(folder, train=8, test=2)
    return folder


@pytest.fixture(scope="session")
def shared_store(tmp_path_factory):
    """Pass this as the `store` setting to reuse other tests' features and embeddings.

    Set MCBM_TEST_STORE to keep it between runs of pytest, and empty it whenever a stage's code changes.
    """
    return Path(os.environ.get("MCBM_TEST_STORE") or tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="session")
def tiny_helpers(tmp_path_factory):
    """Settings for a fit that is not about the truth of names. The real helper models see a few images a second."""
    from tests import tiny_models  # which imports transformers

    return tiny_models.helpers(tmp_path_factory.mktemp("helpers"))


@pytest.fixture(scope="session")
def sample_run(sample_data, shared_store, tmp_path_factory):
    """A run folder named `shapes`, fitted with the real models and default settings. Copy it before changing it."""
    run = tmp_path_factory.mktemp("runs") / "shapes"
    mcbm.fit(sample_data, out=run, store=shared_store)
    return run
