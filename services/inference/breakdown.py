"""Split a logit into its concepts' contributions."""

from collections.abc import Sequence

from torch import Tensor

from mcbm.coverage import covering_count
from mcbm.services.inference.explanation import Contribution, Prediction


def breakdown(
    label: str,
    probability: float,
    *,
    scores: Tensor,
    present: Tensor,
    weight: Tensor,
    bias: float,
    names: Sequence[str],
    tau: float,
) -> Prediction:
    """One class's prediction for one image. `scores`, `present` and `weight` are (concepts,)."""
    contributions = scores * weight
    sizes, order = contributions.abs().sort(descending=True, stable=True)
    count = int(covering_count(sizes, tau))
    listed, shares = order[:count], sizes[:count] / sizes.sum()
    columns = (listed, scores[listed], weight[listed], contributions[listed], shares, shares.cumsum(0), present[listed])
    return Prediction(
        label=label,
        probability=probability,
        logit=bias + float(contributions.sum()),
        bias=bias,
        ncc=count,
        remainder=float(contributions[order[count:]].sum()),
        contributions=[
            Contribution(
                concept_id=concept,
                name=names[concept],
                score=score,
                weight=factor,
                contribution=contribution,
                share=share,
                cumulative_share=min(cumulative, 1.0),
                present=found,
            )
            for concept, score, factor, contribution, share, cumulative, found in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ],
    )
