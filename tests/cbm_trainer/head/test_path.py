from unittest.mock import Mock

import pytest
import torch

from mcbm.errors import InputError
from mcbm.services.cbm_trainer.head.elastic_net import elastic_net
from mcbm.services.cbm_trainer.head.ncc import ncc
from mcbm.services.cbm_trainer.head.path import heads_at


@pytest.fixture(scope="module")
def data(draw):
    scores, labels = draw(1000, 60, 20, noise=2)
    return scores[:800], labels[:800], scores[800:], labels[800:]


def test_each_target_gets_a_head_just_under_it_on_validation_data(data):
    progress = Mock()

    choices = heads_at(*data, [10, 3, 5], tau=0.9, progress=progress)

    assert [choice.target for choice in choices] == [10, 3, 5]
    for choice in choices:
        weight, bias = choice.head.weight, choice.head.bias
        assert 0.98 * choice.target <= choice.ncc <= choice.target
        assert choice.ncc == ncc(data[2], weight, tau=0.9)
        assert choice.accuracy == pytest.approx(((data[2] @ weight.T + bias).argmax(1) == data[3]).float().mean())
    assert [call.args[1:] for call in progress.update.call_args_list] == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_alpha_and_sample_weight_reach_the_default_solver(data):
    settings = {"alpha": 0.7, "sample_weight": 1 + data[1] % 4}

    head = heads_at(*data, [4], **settings)[0].head

    assert head.objective == pytest.approx(elastic_net(*data[:2], head.lam, **settings).objective, abs=1e-5)


def test_a_target_out_of_reach_ends_the_walk_with_the_densest_head(draw):
    scores, labels = draw(200, 6, 4, noise=0.1)
    heads = []

    def solve(lam, start):
        assert start is (heads[-1] if heads else None)
        heads.append(elastic_net(scores, labels, lam, start=start))
        return heads[-1]

    first, second = heads_at(scores, labels, scores, labels, [30, 40], solve=solve)

    assert first.head is second.head
    assert first.ncc == max(ncc(scores, head.weight) for head in heads) > 1
    assert heads[-1].lam > 1e-4 * heads[0].lam


def test_a_solver_with_lighter_penalties_still_stays_under_the_target(data):
    def solve(lam, start):
        return elastic_net(*data[:2], lam, start=start, penalty=torch.full((20, 60), 0.05))

    assert 1.96 <= heads_at(*data, [2], solve=solve)[0].ncc <= 2


def test_scores_that_say_nothing_give_the_empty_head():
    scores, labels = torch.ones(10, 3), torch.arange(10) % 2

    (choice,) = heads_at(scores, labels, scores, labels, [5])

    assert (choice.ncc, choice.accuracy) == (0, 0.5)


def test_bad_targets_and_validation_data_are_named(data):
    with pytest.raises(InputError, match="positive numbers"):
        heads_at(*data, [5, 0])
    with pytest.raises(InputError, match="`validation_scores` is empty"):
        heads_at(*data[:2], data[2][:0], data[3][:0], [5])


@pytest.mark.cuda
def test_the_path_runs_on_cuda(data):
    (choice,) = heads_at(*(part.cuda() for part in data), [5])

    assert choice.head.weight.is_cuda
    assert 4.9 <= choice.ncc <= 5
