"""A training loop with no ranges, and a slow data set.

compat-nvtx run --auto examples/train.py
"""

import time

import torch
from torch import nn


class Slow(torch.utils.data.Dataset):
    def __len__(self):
        return 30 * 32

    def __getitem__(self, index):
        time.sleep(0.0005)  # as a disk would
        return torch.randn(256), index % 10


model = nn.Sequential(nn.Linear(256, 2048), nn.GELU(), nn.Linear(2048, 10))
optimizer = torch.optim.AdamW(model.parameters())
for inputs, labels in torch.utils.data.DataLoader(Slow(), batch_size=32):
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
    optimizer.zero_grad()
