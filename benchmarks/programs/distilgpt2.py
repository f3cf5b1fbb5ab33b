"""Train a model of distilgpt2's shape for six steps."""

import torch
import transformers

model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).train()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(6):
    ids = torch.randint(50_000, (2, 64))
    model(ids, labels=ids).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
