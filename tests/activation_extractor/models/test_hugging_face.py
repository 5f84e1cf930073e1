import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from mcbm.errors import InputError
from mcbm.images.preprocess import PreprocessOverride
from mcbm.models.backbone.runtime import Backbone
from mcbm.services.activation_extractor.models import load_classifier

IMAGE = Image.fromarray(np.random.default_rng(3).integers(256, size=(45, 71, 3), dtype=np.uint8))
LABELS = {"id2label": {0: "rust", 1: "dent", 2: "fine"}}
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VIT = SMALL | {"image_size": 32, "patch_size": 8}
SQUASH = {"size": {"height": 32, "width": 32}}
CROP = {"size": {"shortest_edge": 35}, "crop_size": {"height": 32, "width": 32}}


def save(folder, kind="ViT", options=VIT | LABELS, processor="ViT", sizes=SQUASH, head="ForImageClassification"):
    model = getattr(transformers, kind + head)(getattr(transformers, f"{kind}Config")(**options)).eval()
    processor = getattr(transformers, f"{processor}ImageProcessorPil")(**sizes)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize(
    ("kind", "options", "processor", "sizes"),
    [
        ("ViT", VIT, "ViT", SQUASH),
        ("Dinov2WithRegisters", VIT, "Bit", CROP),
        (
            "ConvNext",
            {"num_stages": 2, "hidden_sizes": [8, 16], "depths": [1, 1]},
            "ConvNext",
            {"size": {"shortest_edge": 32}},
        ),
        (
            "Swin",
            {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [1, 2], "window_size": 4},
            "ViT",
            SQUASH,
        ),
    ],
)
def test_a_folder_gives_its_own_pixels_logits_and_labels(kind, options, processor, sizes, tmp_path):
    model, processor = save(tmp_path, kind, options | LABELS, processor, sizes)

    classifier = load_classifier(str(tmp_path))

    pixels = classifier.spec.preprocess.pixels(IMAGE)
    found = Backbone(classifier.spec, classifier.blob, "cpu", "float32").run(torch.from_numpy(pixels)[None], maps=True)
    own = processor(IMAGE, do_rescale=False, do_normalize=False, return_tensors="np")["pixel_values"][0]
    expected = model(**processor(IMAGE, return_tensors="pt")).logits
    assert np.array_equal(pixels, own.transpose(1, 2, 0))
    torch.testing.assert_close(found.features @ classifier.head_weight.T + classifier.head_bias, expected)
    assert found.maps.shape[2:] == (4, 4)
    assert classifier.labels == ["rust", "dent", "fine"]


def test_a_backbone_has_no_head(tmp_path):
    save(tmp_path, "Dinov2", VIT, head="Model")

    classifier = load_classifier(str(tmp_path))

    assert (classifier.head_weight, classifier.spec.width) == (None, 16)


def test_placeholder_labels_are_not_labels(tmp_path):
    save(tmp_path, options=VIT | {"num_labels": 4})

    assert load_classifier(str(tmp_path)).labels is None


@pytest.mark.parametrize("as_published", [False, True])
def test_a_checkpoint_replaces_the_head_and_its_labels(as_published, tmp_path):
    save(tmp_path / "base")
    tuned, _ = save(tmp_path / "tuned", options=VIT | {"num_labels": 5})
    state = load_file(tmp_path / "tuned/model.safetensors") if as_published else tuned.state_dict()
    torch.save({"state_dict": {f"model.{key}": value for key, value in state.items()}}, tmp_path / "last.ckpt")

    classifier = load_classifier(str(tmp_path / "base"), weights=tmp_path / "last.ckpt")

    assert classifier.blob == load_classifier(str(tmp_path / "tuned")).blob
    assert torch.equal(classifier.head_weight, tuned.classifier.weight)
    assert classifier.labels is None


def test_no_layer_stays_random(tmp_path):
    save(tmp_path)
    state = load_file(tmp_path / "model.safetensors")
    del state["vit.layernorm.weight"]
    save_file(state, tmp_path / "model.safetensors")

    with pytest.raises(InputError, match=r"lacks 1 .*layernorm\.weight"):
        load_classifier(str(tmp_path))


def test_a_folder_without_a_processor_needs_the_preprocessing_set(tmp_path):
    save(tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    by_hand = PreprocessOverride(resize=(32, 32), mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))

    with pytest.raises(InputError, match=r"preprocessor_config\.json"):
        load_classifier(str(tmp_path))
    assert load_classifier(str(tmp_path), preprocess=by_hand).spec.preprocess.size == (32, 32)


def test_a_text_model_is_refused(tmp_path):
    transformers.BertModel(transformers.BertConfig(**SMALL, vocab_size=5)).save_pretrained(tmp_path)

    with pytest.raises(InputError, match="does not take images"):
        load_classifier(str(tmp_path))
