import torch

model = torch.nn.Linear(4, 4)


@torch.compile(backend="eager")
def step(x):
    print(end="")
    return x.cos()


with open(__file__, "w") as file:
    file.write("never_ran = 1\n" * 20)
step(model(torch.ones(1, 4)))
