import sys

import torch

sys.path.append(sys.argv[1])
import library

model = torch.compile(lambda x: library.layer(x.sin()).cos(), backend="aot_eager")
while __name__ == "__main__":
    model(torch.ones(2, 2, requires_grad=True)).sum().backward()
