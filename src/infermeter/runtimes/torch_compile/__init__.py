"""PyTorch under `torch.compile`."""
