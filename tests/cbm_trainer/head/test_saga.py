import sys

import pytest
import torch

from mcbm.errors import InputError
from mcbm.services.cbm_trainer.head.elastic_net import ConvergenceWarning, elastic_net
from mcbm.services.cbm_trainer.head.saga import saga


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sample_weight", [None, 1 + torch.arange(600) % 4])
def test_ours_reaches_the_objective_of_glm_saga_or_a_lower_one(draw, capsys, sample_weight):
    scores, labels = draw(600, 9, 4)

    theirs = saga(scores, labels, 0.03, sample_weight=sample_weight)
    ours = elastic_net(scores, labels, 0.03, sample_weight=sample_weight)

    assert theirs.converged
    assert theirs.objective - 1e-3 < ours.objective <= theirs.objective
    assert capsys.readouterr() == ("", "")


def test_it_continues_from_a_start(draw):
    scores, labels = draw()
    start = elastic_net(scores, labels, 0.01, tolerance=1e-6)

    head = saga(scores, labels, 0.01, start=start)

    assert head.iterations == 1
    torch.testing.assert_close(head.weight, start.weight)


def test_running_out_of_epochs_is_not_silent_and_a_seed_repeats(draw):
    with pytest.warns(ConvergenceWarning, match="all 2 epochs"):
        first, second = (saga(*draw(600), 0.01, max_epochs=2, seed=3) for _ in range(2))

    assert (first.converged, first.iterations) == (False, 2)
    assert torch.equal(first.weight, second.weight)


def test_without_the_package_the_error_says_how_to_get_it(draw, monkeypatch):
    monkeypatch.setitem(sys.modules, "glm_saga.elasticnet", None)

    with pytest.raises(InputError, match="pip install glm-saga"):
        saga(*draw(), 0.01)
