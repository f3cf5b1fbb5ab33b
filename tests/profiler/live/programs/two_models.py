import sys

import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from support.fake_clock import stop_the_clock

spend = stop_the_clock()


class SlowToEnd(torch.utils.data.IterableDataset):
    def __iter__(self):
        yield from torch.ones(8, 2)
        spend(500)


torch.manual_seed(0)
encoder, decoder = (nn.Sequential(checkpoint_wrapper(nn.Linear(2, 2))) for _ in range(2))
optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (encoder, decoder)]
loader = torch.utils.data.DataLoader(SlowToEnd() if "slow to end" in sys.argv else torch.ones(8, 2))
for index, batch in enumerate(loader):
    spend(100)
    decoder(encoder(batch)).sum().backward()
    if index % 2:
        for optimizer in optimizers:
            optimizer.step()
spend(700)  # after the last step
