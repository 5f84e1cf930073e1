"""Untrained models of a few kilobytes, with which a whole fit takes seconds. They are the same on every machine."""

import json
import string

import numpy as np
import torch
from tokenizers import Tokenizer, models
from torch import nn
from torchvision import transforms
from transformers import (
    BertConfig,
    BertModel,
    Dinov2Config,
    Dinov2Model,
    PreTrainedTokenizerFast,
    SiglipConfig,
    SiglipImageProcessor,
    SiglipModel,
)
from transformers.utils import logging

LETTERS = ["<pad>", "?", " ", *string.ascii_lowercase]
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}


def seeded(module, seed=0):
    """Whole multiples of a power of two, which no library's initialiser and no CPU's rounding can change."""
    generator = np.random.RandomState(seed)
    for name, weight in sorted(module.named_parameters()):
        if weight.ndim > 1:
            scale = 2.0 ** -(5 + weight[0].numel().bit_length() // 2)
            weight.data = torch.from_numpy(generator.randint(-64, 65, weight.shape) * scale).float()
        else:
            weight.data.fill_(name.endswith("weight"))
    return module.eval()


def classifier():
    """Arguments for `mcbm.fit`. The model has no head, so a probe is the black box."""
    body = [nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()]
    steps = [transforms.Resize(64), transforms.CenterCrop(64), transforms.ToTensor()]
    return {
        "model": seeded(nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten())),
        "feature_layer": "5",
        "transform": transforms.Compose([*steps, transforms.Normalize([0.94] * 3, [0.1] * 3)]),
    }


def siglip(folder, seed=0, calm=4.0):
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    text, vision = (
        TOWER | {"vocab_size": len(LETTERS)},
        TOWER | {"image_size": 32, "patch_size": 8, "layer_norm_eps": calm},
    )
    model = seeded(SiglipModel(SiglipConfig(text_config=text, vision_config=vision)), seed)
    # Meaningless as its answers are, they must vary: only the shapes decide an image's embedding, and letters a text's.
    for tower in (model.text_model, model.vision_model):
        tower.embeddings.position_embedding.weight.data.zero_()
    model.text_model.embeddings.token_embedding.weight.data[0] = 0
    model.logit_scale.data.fill_(4.5)
    SiglipImageProcessor(image_mean=[0.94] * 3, image_std=[0.1] * 3).save_pretrained(folder)
    return _saved(model, folder)


def dinov2(folder, seed=0):
    config = Dinov2Config(
        hidden_size=32, mlp_ratio=1, num_hidden_layers=1, num_attention_heads=2, image_size=64, patch_size=4
    )
    model = seeded(Dinov2Model(config), seed)
    # Patches are then alike where their colours are, wherever they lie.
    model.embeddings.position_embeddings.data.zero_()
    for scale in (model.encoder.layer[0].layer_scale1, model.encoder.layer[0].layer_scale2):
        scale.lambda1.data.fill_(0.25)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.9] * 3, "image_std": [0.1] * 3}))
    return str(folder)


def helpers(folder):
    """Settings that put tiny models in the place of both helper models. The names that they give mean nothing."""
    return {"image_text_model": siglip(folder / "siglip"), "part_model": dinov2(folder / "dinov2")}


def text_model(folder, seed=0):
    return _saved(seeded(BertModel(BertConfig(**TOWER, vocab_size=len(LETTERS))), seed), folder)


def _saved(model, folder):
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(LETTERS)}, [], unk_token="?"))
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)
    return str(folder)
