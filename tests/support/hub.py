"""Pretrained models, each with an input."""

import torch

NAMES = {
    "distilgpt2": "distilbert/distilgpt2",
    "resnet": "microsoft/resnet-50",
    "vit": "google/vit-base-patch16-224",
}


def load(name, **options):
    import transformers

    model = transformers.AutoModel.from_pretrained(NAMES[name], **options).eval()
    if name == "distilgpt2":
        model.config.use_cache = False
        return model, torch.arange(32).reshape(1, 32)
    return model, torch.rand(1, 3, 224, 224)
