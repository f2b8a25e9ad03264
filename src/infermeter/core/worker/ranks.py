"""Starting N workers through torchrun, and what each of them does to join the others.

They meet through files and talk over loopback, so nothing listens on any other address.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.exchange import protocol

_PR_SET_PDEATHSIG = 1
#: Names a variable that a rank must remove from its environment.
_UNSET_VARIABLE = "INFERMETER_UNSET"


def launch(count: int, address: str, folder: str) -> subprocess.Popen[bytes]:
    """Start torchrun with `count` ranks, which meet in `folder` and connect to the controller at `address`."""
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/meeting"]
    options = [
        "--nnodes=1",
        f"--nproc-per-node={count}",
        "--local-addr=127.0.0.1",
        "--max-restarts=0",
        "--monitor-interval=1",
    ]
    variables = {
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        **os.environ,
    }
    if "OMP_NUM_THREADS" not in os.environ:  # torchrun sets it to 1
        variables[_UNSET_VARIABLE] = "OMP_NUM_THREADS"
    rank_command = [str(Path(__file__).with_name("boot.py")), f"rank:{address}"]
    command = [sys.executable, "-m", "torch.distributed.run", *options, *rendezvous, *rank_command]
    return subprocess.Popen(command, env=variables)


def connect(address: str) -> int:
    """Connect this rank to the controller, and return the descriptor on which to serve its requests.

    The rank also gets a process group and a log of its own, and is set to die with torchrun.
    """
    import ctypes

    if unwanted_variable := os.environ.pop(_UNSET_VARIABLE, None):
        os.environ.pop(unwanted_variable, None)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getpgid(0) != os.getpid():
        os.setpgid(0, 0)
    channel = socket.socket(socket.AF_UNIX)
    channel.connect("\0" + address)
    protocol.send(channel, int(os.environ["RANK"]))
    (log,) = protocol.receive(channel)[1]
    for stream in (1, 2):
        os.dup2(log, stream)
    return channel.detach()


def join(folder: str, device: str | None, timeout: float) -> Callable[[], Any]:
    """Join this rank to the process group, and return the barrier at which the ranks begin each call together."""
    import torch

    from infermeter.devices.cuda import gpu
    from infermeter.devices.torch_devices import place_named

    gpu_indexes = None
    if device and device.startswith("cuda"):
        place = place_named(device)
        gpu.make_current(place)
        gpu_indexes = [place.index]
    membership = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    backend = "nccl" if gpu_indexes else "gloo"
    torch.distributed.init_process_group(backend, f"file://{folder}/group", timedelta(seconds=timeout), **membership)
    return partial(torch.distributed.barrier, device_ids=gpu_indexes)
