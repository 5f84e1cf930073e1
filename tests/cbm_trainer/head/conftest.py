import pytest
import torch


@pytest.fixture(scope="session")
def draw():
    """Draws correlated, z-normalised scores and their labels."""

    def draw(images=300, concepts=20, classes=5, *, noise=1.5, seed=0):
        generator = torch.Generator().manual_seed(seed)
        labels = torch.arange(images) % classes
        factors = max(2, concepts // 3)
        latent = torch.randn(classes, factors, generator=generator)[labels]
        latent += noise * torch.randn(images, factors, generator=generator)
        scores = latent @ torch.randn(factors, concepts, generator=generator)
        scores += 0.5 * torch.randn(images, concepts, generator=generator)
        return (scores - scores.mean(0)) / scores.std(0), labels

    return draw
