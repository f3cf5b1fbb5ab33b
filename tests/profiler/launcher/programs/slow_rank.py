import os
import time

import torch


class Layer(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.05 * int(os.environ["RANK"]))
        return torch.nn.functional.linear(x, self.weight)


model = torch.nn.ModuleDict({"h": torch.nn.Sequential(*(Layer(2, 2) for _ in range(8)))})["h"]
for _ in range(3):
    model(torch.ones(2))
