import torch

model = torch.compile(lambda x: x.sin(), backend="eager")
model(torch.ones(2))
with torch.profiler.profile() as profile:
    model(torch.ones(2))
assert "aten::sin" in {event.name for event in profile.events()}
