import torch

encoder = torch.nn.Linear(2, 2)


class Pipeline:
    def __init__(self):
        self.unet = torch.nn.Linear(2, 2)

    def denoise(self, x):
        return self.unet(x)


def predict(x, pipeline):
    return pipeline.denoise(encoder(x))
