"""A small model, and the same with one cause of slowness planted."""

import time

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, plant, width):
        super().__init__()
        self.plant = plant
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(4))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
            for _ in range(20 * (self.plant == "casts")):
                x = x.double().float()
            for _ in range(10 * (self.plant == "copies")):
                x = x.t().contiguous().t().contiguous()
        if self.plant == "waiting":
            time.sleep(0.01)
        return x


def net(plant="none", width=256):
    return Net(plant, width), (torch.randn(64, width),)


def smooth():
    return nn.Sequential(nn.Softmax(-1), nn.SiLU(), nn.Mish()), (torch.randn(256, 1024),)


class Attention(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.fused = fused

    def forward(self, x):
        if self.fused:
            return nn.functional.scaled_dot_product_attention(x, x, x)
        return (x @ x.transpose(-1, -2) / 8**0.5).softmax(-1) @ x


def attention(fused=True):
    return Attention(fused), (torch.randn(1, 8, 512, 8),)


def small_steps(grad=False):
    weight = torch.ones(8, requires_grad=grad)

    def call(x):
        for _ in range(300):
            x = x * weight
        return x.detach()

    return call, (torch.ones(8),)


class Compiled(nn.Module):
    def __init__(self, plant):
        super().__init__()
        self.plant, self.calls = plant, 0

    def forward(self, x):
        if self.plant == "recompilations":
            self.calls += 1
        for _ in range(30):
            x = x.sin().cos()
            if self.plant == "graph_breaks" and x.sum().item() > 1e9:
                x = x + 1
        return x + self.calls * 0


def compiled(plant="none"):
    return Compiled(plant), (torch.randn(64),)


def hungry():
    layers = {"widen": nn.Linear(8, 4096), "activate": nn.Tanh(), "narrow": nn.Linear(4096, 8)}
    model = nn.Sequential()
    for name, layer in layers.items():
        model.add_module(name, layer)
    return model, (torch.randn(32, 8),)
