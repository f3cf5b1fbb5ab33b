import sys

import torch

net = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64))
model = torch.compile(net, backend="aot_eager") if sys.argv[1] == "compiled" else net
optimizer, kept = torch.optim.AdamW(net.parameters()), []
for _ in range(12):
    model(torch.ones(2048, 64)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    kept.append(torch.ones(2**18))
