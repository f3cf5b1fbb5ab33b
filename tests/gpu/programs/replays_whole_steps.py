import torch

model, x = torch.nn.Linear(64, 64).cuda(), torch.ones(8, 64, device="cuda")
optimizer = torch.optim.SGD(model.parameters(), 0.1)


def train():
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()


with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(3):
        train()
torch.cuda.synchronize()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    train()
for _ in range(50):
    graph.replay()
torch.cuda.synchronize()
