import sys
import time

import torch

model = torch.nn.Linear(4, 4)
for step in range(6):
    model(torch.ones(4)), time.sleep(0.2)
    if step == 0:
        threads = len(sys._current_frames())
    print(round(sys.getswitchinterval() * 1e6), len(sys._current_frames()) - threads)
