"""A factory: `infermeter run examples/bench.py:encoder --batch 1,8 --vs runtime=onnxruntime`."""

import torch


def encoder(batch=1, seq=64, layers=2):
    layer = torch.nn.TransformerEncoderLayer(d_model=128, nhead=4, dim_feedforward=512, batch_first=True)
    return torch.nn.TransformerEncoder(layer, layers), (torch.randn(batch, seq, 128),)
