"""Three models that users bring, with real weights, from `check` through `fit` to `serve`."""

import contextlib
import io
import json
import random
import socket
import subprocess
import sys
import time

import httpx
import pytest
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file
from torchvision.datasets import ImageFolder

from mcbm.models import hub
from mcbm.services.cli.drawn_sample import CLASSES, draw, write_sample
from mcbm.services.cli.main import app
from tests.inference.live import encoded

KEPT = ("alfa", "bravo", "echo")  # every pair of a red circle, a blue square and a green triangle


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    drawn, folder = tmp_path_factory.mktemp("drawn"), tmp_path_factory.mktemp("data")
    write_sample(drawn, train=16, test=3)
    for split in ("train", "test"):
        (folder / split).mkdir()
        for name in KEPT:
            (drawn / split / name).rename(folder / split / name)
    return folder


@torch.no_grad()
def train_head(head, features_of, transform, data, order=(0, 1, 2)):
    """Linear discriminants of the class means. Output i stands for the class `order[i]`."""
    images = ImageFolder(data / "train", transform)
    features = torch.cat([features_of(batch) for batch, _ in torch.utils.data.DataLoader(images, 8)])
    inputs = features - features.mean(0)
    targets = (torch.tensor(images.targets)[:, None] == torch.tensor(order)).float()
    gram = inputs @ inputs.T
    weight = 6 * torch.linalg.solve(gram + 0.1 * gram.diag().mean() * torch.eye(len(gram)), targets).T @ inputs
    head.load_state_dict({"weight": weight, "bias": -weight @ features.mean(0)})


def resnet_under_data_parallel(data, folder):
    """torchvision's own weights are not on the hub, but timm's ResNet-50 has the same layers."""
    model, head = torchvision.models.resnet50().eval(), torch.nn.Linear(2048, 3)
    model.load_state_dict(load_file(hub.snapshot("timm/resnet50.a1_in1k") / "model.safetensors"))
    model.fc, transform = torch.nn.Identity(), torchvision.models.ResNet50_Weights.IMAGENET1K_V1.transforms()
    train_head(head, model, transform, data)
    model.fc = head
    torch.save({"epoch": 3, "state_dict": torch.nn.DataParallel(model).state_dict()}, folder / "best.pth")
    return ["--model", "resnet50", "--weights", folder / "best.pth"], lambda image: model.cpu()(transform(image)[None])


def vit_folder(data, folder):
    """The first three blocks of ViT-B/16, at 384 pixels, with its labels in an order of its own."""
    source, order = hub.snapshot("google/vit-base-patch16-224"), (2, 0, 1)
    labels = {"id2label": {index: KEPT[label] for index, label in enumerate(order)}}
    state = transformers.ViTModel.from_pretrained(source, num_hidden_layers=3, add_pooling_layer=False)
    config = transformers.ViTConfig(image_size=384, num_hidden_layers=3, **labels)
    positions = state.embeddings.interpolate_pos_encoding(torch.empty(1, 577, 768), 384, 384)
    model = transformers.ViTForImageClassification(config).eval()
    model.vit.load_state_dict(state.state_dict() | {"embeddings.position_embeddings": positions})
    processor = transformers.AutoImageProcessor.from_pretrained(source, size={"height": 384, "width": 384})

    def transform(image):
        return processor(image, return_tensors="pt")["pixel_values"][0]

    train_head(model.classifier, lambda batch: model.vit(batch).last_hidden_state[:, 0], transform, data, order)
    model.save_pretrained(folder / "vit")
    processor.save_pretrained(folder / "vit")
    return ["--model", folder / "vit"], lambda image: model(transform(image)[None]).logits


def dinov2(data, folder):
    return ["--model", "facebook/dinov2-small"], None


@contextlib.contextmanager
def serving(run):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    arguments = ["serve", run, "--port", str(port), "--grpc-port", "0"]
    with (
        subprocess.Popen([sys.executable, "-m", "mcbm.services.cli", *arguments]) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client,
    ):
        try:
            for _ in range(600):
                assert server.poll() is None
                with contextlib.suppress(httpx.TransportError):
                    if client.get("/readyz").is_success:
                        break
                time.sleep(0.2)
            yield client
        finally:
            server.terminate()


def peak(heat_map, crop):
    row, column = divmod(heat_map["values"].index(max(heat_map["values"])), heat_map["columns"])
    x = crop["left"] + (column + 0.5) / heat_map["columns"] * (crop["right"] - crop["left"])
    y = crop["top"] + (row + 0.5) / heat_map["rows"] * (crop["bottom"] - crop["top"])
    return 224 * x, 224 * y


@pytest.mark.parametrize("bring", [resnet_under_data_parallel, vit_folder, dinov2])
def test_from_check_to_heat_maps(bring, data, shared_store, tmp_path, capsys):
    options, own_logits = bring(data, tmp_path)
    (tmp_path / "settings.yaml").write_text(f"store: {shared_store}\nbaselines: false\nhead.curve: []")
    options = [str(option) for option in (data, *options, "--config", tmp_path / "settings.yaml")]
    capsys.readouterr()
    app(["check", *options, "--json"], standalone_mode=False)
    checked = json.loads(capsys.readouterr().out)["black_box"]
    app(["fit", *options, "--out", str(tmp_path / "run")], standalone_mode=False)

    assert (checked["source"], checked["sample_accuracy"]) == (("checkpoint", 1) if own_logits else ("probe", None))
    rng, right, placed = random.Random(9), [], []
    with serving(tmp_path / "run") as client:
        for name in KEPT * 3:
            drawing = draw(CLASSES[name], rng)
            photo = encoded(drawing.image, quality=92)
            answer = client.post("/v1/models/run/explain?heat_maps=true", files={"image": photo}).json()
            right.append(answer["predictions"][0]["label"] == answer["black_box"]["label"] == name)
            if own_logits:
                with torch.no_grad():
                    own = own_logits(Image.open(io.BytesIO(photo))).softmax(1).max().item()
                assert answer["black_box"]["probability"] == pytest.approx(own, abs=5e-3)
            for heat_map in answer["heat_maps"]:
                assert (heat_map["rows"], heat_map["columns"]) == (14, 14)
                if box := drawing.boxes.get(heat_map["name"].partition(" (")[0]):
                    x, y = peak(heat_map, answer["crop"])
                    placed.append(box[0] - 8 < x < box[2] + 8 and box[1] - 8 < y < box[3] + 8)

    assert sum(right) >= 8
    assert len(placed) >= 9
    assert sum(placed) >= 0.8 * len(placed)
