import torch

x = torch.ones(1, 4)


class Trainer:
    __slots__ = ("model",)

    def __getattr__(self, name):
        print("asked for", name)
        raise AttributeError(name)

    def fit(self):
        self.model(x)


class Model(torch.nn.Linear):
    def parameters(self):
        print("parameters")
        return super().parameters()

    def named_children(self):
        print("children")
        return super().named_children()

    def __hash__(self):
        print("hash")
        return 1


class Lazy:
    @property
    def __class__(self):
        print("class")
        return Lazy


trainer, lazy = Trainer(), Lazy()
trainer.model = Model(4, 4)
trainer.model.forward = lambda *_: x
trainer.fit(), trainer.model(lazy, x)
