import multiprocessing

import torch

torch.set_num_threads(2)
torch.nn.Linear(4, 4)(torch.ones(1, 4))
child = multiprocessing.get_context("fork").Process(target=lambda: torch.ones(1 << 20).add_(1))
child.start(), child.join(60), child.kill()
print(child.exitcode)
model, x = torch.nn.Linear(1024, 1024), torch.ones(1024, 1024)
for _ in range(6):
    model(x)
