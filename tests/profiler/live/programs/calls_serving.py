import sys

import torch
from serving import Pipeline, predict

if sys.argv[1] == "compiled":
    predict = torch.compile(predict, backend="eager", fullgraph=True)
predict(torch.ones(2), Pipeline())
