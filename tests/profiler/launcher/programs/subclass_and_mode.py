import torch

x = torch.ones(1, 4)


class Logged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        print(function.__name__)
        return super().__torch_function__(function, types, args, kwargs)


class Mode(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        print(function.__name__)
        return function(*args, **kwargs or {})


model = torch.nn.Linear(4, 4)
for _ in range(4):
    model(x.as_subclass(Logged)).sum().backward()
    with Mode():
        model(x).sum().backward()
