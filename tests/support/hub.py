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


def small(name):
    """The same architecture with one narrow layer and random weights, in training mode."""
    import transformers

    attention = {"attn_implementation": "eager"}  # before torch 2.15, a CPU's fused attention has no formula
    config = {
        "distilgpt2": transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, use_cache=False, **attention),
        "resnet": transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1]),
        "vit": transformers.ViTConfig(
            hidden_size=32,
            num_hidden_layers=1,
            num_attention_heads=2,
            intermediate_size=64,
            image_size=32,
            **attention,
        ),
    }[name]
    x = torch.arange(32).reshape(2, 16) if name == "distilgpt2" else torch.rand(2, 3, 32, 32)
    return transformers.AutoModel.from_config(config).train(), x
