import pytest
import torch

from mcbm.progress import Silent
from mcbm.services.cbm_trainer.head.blends import blends
from mcbm.services.cbm_trainer.head.distillation import Preference, distilled_heads
from mcbm.services.cbm_trainer.head.ncc import ncc, predicted_length
from mcbm.services.cbm_trainer.head.path import heads_at

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def distil(scores, logits, targets, preference=None):
    held_out = scores[:500], logits[:500].argmax(1)
    return distilled_heads(
        scores[500:],
        logits[500:].softmax(1),
        *held_out,
        targets,
        tau=0.95,
        max_iterations=100,
        progress=Silent(),
        preference=preference,
    )


@pytest.mark.parametrize("device", DEVICES)
def test_it_finds_the_few_concepts_that_the_black_box_really_uses(device):
    torch.manual_seed(0)
    scores, weight = torch.randn(3000, 40), 2 * torch.eye(10).repeat_interleave(3, dim=1)
    (choice,) = distil(scores.to(device), (scores[:, :30] @ weight.T).to(device), [3])

    assert torch.equal(choice.head.weight.cpu()[:, :30] > 0.5, weight > 0)
    assert choice.accuracy > 0.95
    assert choice.head.converged


def test_each_head_is_just_under_its_target_and_closer_to_the_black_box_than_the_elastic_nets():
    torch.manual_seed(0)
    latent = torch.randn(3000, 10)
    scores, logits = latent @ torch.randn(10, 50) / 3 + 0.1 * torch.randn(3000, 50), latent @ torch.randn(10, 12)
    choices = distil(scores, logits, [3, 6])
    labels = logits.argmax(1)
    (rival,) = heads_at(scores[500:], labels[500:], scores[:500], labels[:500], [3])

    for choice in choices:
        length = predicted_length(scores[:500], choice.head.weight, choice.head.bias, 0.95)
        assert ncc(scores[:500], choice.head.weight) == choice.ncc
        assert 0.93 * choice.target <= max(choice.ncc, length) <= choice.target
        assert choice.head.weight.any(1).all()
    assert choices[0].accuracy > rival.accuracy


@pytest.mark.parametrize("doubted", [0, 1])
def test_of_two_concepts_that_serve_equally_the_costlier_goes(doubted):
    scores, weak = torch.randn(3000, 40), torch.arange(40) // 20 == doubted
    (choice,) = distil(scores, scores[:, :20] + scores[:, 20:], [1], Preference(1.0 + weak, torch.ones(40)))

    assert choice.head.weight[:, weak].count_nonzero() <= 2 < 18 <= choice.head.weight[:, ~weak].count_nonzero()


def sparse_problem():
    """Scores that are 0 unless an image is of their class, so that NCC is far under the predicted class's length."""
    labels = torch.arange(3000) % 10
    scores = (torch.rand(3000, 120) + 0.2) * (torch.arange(120) % 10 == labels[:, None])
    return scores, 0.5 * scores.view(3000, 12, 10).sum(1)


def test_the_target_bounds_the_predicted_classs_explanation_too():
    scores, logits = sparse_problem()
    (choice,) = distil(scores, logits, [4])

    sizes = (choice.head.weight[torch.arange(500) % 10] * scores[:500]).abs().sort(descending=True).values
    lengths = (sizes.cumsum(1) < 0.95 * sizes.sum(1, keepdim=True)).sum(1) + 1
    assert 3 < lengths.float().mean() <= 4
    assert predicted_length(scores[:500], choice.head.weight, choice.head.bias, 0.95) == lengths.sum().item() / 500


@pytest.mark.parametrize("others", [[2], [8, 20], [2, 3, 9]])
def test_the_other_targets_do_not_change_the_first_head(others):
    scores = torch.randn(2000, 30)
    logits = scores @ torch.randn(30, 6) / 2
    alone, among = distil(scores, logits, [5])[0], distil(scores, logits, [5, *others])[0]

    assert torch.equal(alone.head.weight, among.head.weight)


def test_a_scale_holds_a_concept_back_and_leaves_the_head_in_the_scores_own_terms():
    signal, scale = torch.randn(3000, 4), torch.tensor([1.0] * 4 + [0.1] * 4)
    (choice,) = distil(signal.repeat(1, 2), 2 * signal, [8], Preference(torch.ones(8), scale))

    assert choice.accuracy > 0.97
    assert choice.head.weight[:, 4:].abs().sum() < 0.05 * choice.head.weight[:, :4].abs().sum()
    assert choice.head.weight[:, :4].diagonal() == pytest.approx([1.5] * 4, abs=0.15)  # 2, less the mean over classes


def test_with_two_classes_both_are_explained():
    torch.manual_seed(0)
    scores = torch.randn(2000, 20)
    (choice,) = distil(scores, scores @ torch.randn(20, 2), [1])

    assert choice.head.weight.count_nonzero(1).tolist() == [1, 1]


@pytest.mark.parametrize(("balanced", "rare"), [(False, 0.1), (True, 0.5)])
def test_blends_lie_between_classes(balanced, rare):
    labels = (torch.arange(100) < 10).long()
    features = torch.eye(2)[labels]
    made = blends(
        features, labels, lambda x: x, count=4000, balanced=balanced, generator=torch.Generator().manual_seed(0)
    )

    assert made.sum(1) == pytest.approx(torch.ones(4000))
    assert (made.amax(1) < 1).float().mean() == pytest.approx(0.65, abs=0.03)
    assert made.argmax(1).float().mean() == pytest.approx(rare, abs=0.05)
