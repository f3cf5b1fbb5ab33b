import torch

x = torch.ones(1, 4)


class Own(torch.optim.Optimizer):
    def step(self, given=None, closure=None):
        print(given is model, closure is model)


model = torch.nn.Linear(4, 4)
Own(model.parameters(), {}).step(model), Own(model.parameters(), {}).step(closure=model)
optimizer = torch.optim.SGD(model.parameters())
optimizer.register_step_pre_hook(lambda _, args, kwargs: print(args[1] is int))
optimizer.step(int)
