"""Modules for PyTorch. `heavy` has ten times the arithmetic of any other layer."""

import time

import torch
from torch import nn

SHAPE = [8, 3, 24, 24]
LAG_MS = 250


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.norm, self.act = nn.Conv2d(3, 48, 3, padding=1), nn.BatchNorm2d(48), nn.ReLU()
        self.block = nn.ModuleDict({"heavy": nn.Conv2d(48, 48, 3, padding=1)})
        self.fc = nn.Linear(48, 10)

    def forward(self, image, scale=1.0):
        x = self.act(self.norm(self.stem(image)))
        x = self.act(x + self.block["heavy"](x))
        return self.fc(x.mean((2, 3))) * scale


def seeded():
    torch.manual_seed(0)
    return Net()


class Lagging(Net):
    """Every process but the first is late."""

    def forward(self, image):
        if torch.distributed.is_initialized() and torch.distributed.get_rank():
            time.sleep(LAG_MS / 1e3)
        return super().forward(image)
