"""Modules for PyTorch. `heavy` has ten times the arithmetic of any other layer."""

import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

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


class Dynamic(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleDict({"first layer": nn.Linear(4, 4)})
        self.offset = torch.ones(4)

    def forward(self, x, extra, how="sum"):
        x = self.layers["first layer"](x) + self.offset + extra["bias"]
        pairs = x.reshape(x.shape[0] // 2, 8) if x.shape[0] % 2 == 0 else x
        return {"p(x)": torch.einsum("ab,cb->ac", pairs, pairs)}


class Branching(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            kept = x[x > 0.5]
        return torch.cond(kept.sum() > 1, torch.sin, torch.cos, (x,)) * (x.shape[0] / 2) ** 0.5


class Slow(torch.autograd.Function):
    """Its backward takes 5 ms."""

    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: time.sleep(0.005) or gradient)


class Sleepy(nn.Linear):
    def forward(self, x):
        return Slow.apply(super().forward(x))


class SlowForward(nn.Module):
    """Its forward pass takes 20 ms, and its backward pass next to none."""

    class Function(torch.autograd.Function):
        forward = staticmethod(lambda context, x: time.sleep(0.02) or x.clone())
        backward = staticmethod(lambda context, gradient: gradient)

    def forward(self, x):
        return self.Function.apply(x)


# It is a row as a whole, as PyTorch's own layers are.
SlowForward.__module__ = "torch.nn.modules.slow"


class Checkpointed(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.stem, self.reentrant = nn.Linear(2, 2), reentrant
        self.block = nn.Sequential(nn.Linear(2, 2), SlowForward(), nn.Linear(2, 2))

    def forward(self, x):
        return checkpoint(self.block, self.stem(x), use_reentrant=self.reentrant)
