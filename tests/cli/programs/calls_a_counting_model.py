import models
import torch

model = torch.compile(models.Counting(), backend="eager")
for _ in range(4):
    model(*models.X)
