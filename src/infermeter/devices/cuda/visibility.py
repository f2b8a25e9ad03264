"""Says how to keep a new process from opening a GPU, after which it could not fork. Nothing here loads CUDA."""

from pathlib import Path

#: The environment variable that lists the GPUs that a process may see.
VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
#: Asking torch for CUDA in the ordinary way would make later forks useless.
FORK_SAFE_VARIABLES = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
_DRIVER_NODE = Path("/dev/nvidiactl")


def has_driver() -> bool:
    """Return whether NVIDIA's driver is present on this machine."""
    return _DRIVER_NODE.exists()
