"""Train a small model beside a heap of lists, and print the CPU seconds that building the heap took.

python large_heap.py OBJECTS
"""

import gc
import sys
import time

import torch

began = time.process_time()
heap = [[] for _ in range(int(sys.argv[1]))]
gc.collect()
print(time.process_time() - began)

model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 2))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(200):
    model(torch.ones(8, 64)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
