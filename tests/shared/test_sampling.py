import torch
from torch.nn.functional import normalize

from mcbm.artifacts.shards import Matrix, ShardedMatrix
from mcbm.sampling import covering_sample, find_candidates
from mcbm.store import FolderBlobs, Store


def test_one_pass_over_shards_finds_what_sorting_everything_does(tmp_path):
    generator = torch.Generator().manual_seed(0)
    store, features, rows = (
        Store(FolderBlobs(tmp_path)),
        torch.randn(200, 8, generator=generator),
        torch.arange(0, 200, 2),
    )
    matrix = ShardedMatrix(shards=[store.save(Matrix(values=part)) for part in features.split(50)], sizes=[50] * 4)

    def activations(block):
        return (block[:, :2] - torch.tensor([0.5, 99])).relu()

    found = find_candidates(
        matrix, store, rows, activations, columns=2, size=5, anchors=3, generator=generator, device=torch.device("cpu")
    )
    values = activations(features[rows])[:, 0]
    strong = rows[values.argsort(descending=True)[:5]]
    cosines = normalize(features[rows], dim=1) @ normalize(features[strong[:3]], dim=1).sum(0)

    assert found.strong.of(0).tolist() == strong.tolist()
    assert found.near.of(0).tolist() == rows[cosines.masked_fill(values > 0, -9).argsort(descending=True)[:5]].tolist()
    assert set(found.random.of(0).tolist()) <= set(rows[values == 0].tolist())
    assert found.active.tolist() == [int((values > 0).sum()), 0]
    assert len(found.strong.of(1)) == 0


def test_a_sample_never_loses_a_rare_class():
    classes = torch.cat([torch.arange(990) % 2, torch.full((10,), 2)])

    assert covering_sample(torch.arange(1000), classes, 300).tolist() == [*range(300), *range(990, 1000)]
