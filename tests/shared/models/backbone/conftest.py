import pytest
import torch

from mcbm.services.activation_extractor.models import load_classifier


@pytest.fixture(scope="session")
def resnet():
    return load_classifier("timm/resnet18.a1_in1k")


@pytest.fixture(scope="session")
def blotches():
    def draw(count, size):
        coarse = torch.rand(count, 3, 12, 12, generator=torch.Generator().manual_seed(1))
        return (torch.nn.functional.interpolate(coarse, size, mode="bilinear") * 255).byte().permute(0, 2, 3, 1)

    return draw


@pytest.fixture(scope="session")
def normalised():
    def normalise(pixels, preprocess):
        return ((pixels / 255 - torch.tensor(preprocess.mean)) / torch.tensor(preprocess.std)).permute(0, 3, 1, 2)

    return normalise
