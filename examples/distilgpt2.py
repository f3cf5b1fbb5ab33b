"""distilgpt2 reads a few batches of tokens. With --fused, its GELU is one op. It needs transformers."""

import sys

import torch
import transformers

options = {"activation_function": "gelu_pytorch_tanh"} if "--fused" in sys.argv else {}
model = transformers.AutoModel.from_pretrained("distilbert/distilgpt2", use_cache=False, **options)
tokens = torch.randint(50_000, (8, 256))
with torch.no_grad():
    for _ in range(20):
        model(tokens)
