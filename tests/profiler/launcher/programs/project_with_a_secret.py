import runpy

import torch

send = runpy.run_path("../library/job.py")["send"]
model = torch.nn.Linear(4, 4)
for _ in range(5):
    send(model(torch.ones(1, 4)) * len("https://user:secret@example.org"))
