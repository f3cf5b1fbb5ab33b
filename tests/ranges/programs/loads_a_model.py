import pickle

import torch

model = pickle.load(open("model", "rb"))
print(model(torch.ones(1)).item(), torch._dynamo.explain(model)(torch.ones(1)).graph_count)
print(type(model.kept).__name__ == "LiveRange")
