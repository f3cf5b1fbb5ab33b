import sys

import torch
import transformers

config = transformers.GPT2Config(n_layer=2, n_embd=256, n_head=2, vocab_size=500, use_cache=False)
model = transformers.GPT2LMHeadModel(config).eval()
waste, wide = sys.argv[1], torch.ones(1, 256)
owner = model.lm_head if waste == "logits" else model.transformer.h[1].mlp


def plant(x, forward=owner.forward):
    if waste == "float64":
        x.double() @ wide.double().T.expand(256, 16384)
    elif waste == "copy":
        x = x.expand(400, -1, -1, -1).clone()[0]
    elif waste == "tiny ops":
        for _ in range(3000):
            wide.neg().abs()
    else:
        _logits = x @ wide.T.expand(256, 100_000)
    return forward(x)


owner.forward = plant
for _ in range(8):
    with torch.no_grad():
        model(torch.ones(2, 128, dtype=torch.long))
