"""Factories: `infermeter run examples/bench.py:encoder --batch 1,8 --vs runtime=onnxruntime`."""

from collections import OrderedDict

import torch
from torch import nn


def encoder(batch=1, seq=64, layers=2):
    layer = nn.TransformerEncoderLayer(d_model=128, nhead=4, dim_feedforward=512, batch_first=True)
    return nn.TransformerEncoder(layer, layers), (torch.randn(batch, seq, 128),)


def classifier(batch=1):
    """It holds a layer that is slower than it looks."""
    layers = OrderedDict(
        stem=nn.Conv2d(3, 32, 3, stride=2),
        smooth=nn.AvgPool2d(9, stride=1),
        features=nn.Conv2d(32, 64, 3, stride=2),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        head=nn.Linear(64, 10),
    )
    return nn.Sequential(layers), (torch.randn(batch, 3, 128, 128),)
