import torch

model = torch.nn.Linear(4, 4)
optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cpu")
for step in range(8):
    scaler.scale(model(torch.full((1, 4), float("inf") if step in (0, 4) else 1.0)).sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
