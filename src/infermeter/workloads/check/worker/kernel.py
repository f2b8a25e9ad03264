"""A reference or a candidate that is ready to be called: on its device, in its mode, and under the case's settings."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from infermeter.core.building.program import threads_of
from infermeter.core.exchange.tensors import leaves
from infermeter.core.spec.case import DEFAULT_SEED, Case
from infermeter.devices.device import HOST, Device
from infermeter.sources.program import Inputs, is_module
from infermeter.sources.seeding import seed_everything
from infermeter.workloads.check.worker.arrays import JAX, TORCH
from infermeter.workloads.interface import Job


def set_threads(job: Job) -> int:
    """Give this process's frameworks the case's number of threads before any kernel is built, and return it."""
    threads = threads_of(job)
    os.environ.setdefault("PJRT_NPROC", str(threads))  # XLA reads this
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the sides' processes share a GPU
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(threads)
    return threads


def open_place(name: str, library: str) -> tuple[str, Device]:
    """Return a device's full name and the means to wait for it, or raise `Unsupported` if this machine lacks it."""
    if library != TORCH:
        return name if library == JAX else "cpu", HOST
    from infermeter.devices.cuda import gpu
    from infermeter.devices.torch_devices import device_at, place_named

    place = place_named(name)
    if place.type == "cuda":
        gpu.make_current(place)
    return str(place), device_at(place)


def set_up_module(function: Any, case: Case, place: str, evaluates: bool) -> None:
    """Move a torch module to its device, cast it to the case's dtype, and set its mode. Anything else is left alone."""
    if not is_module(function):
        return
    function.to(place)
    if case.dtype:
        function.to(getattr(sys.modules["torch"], case.dtype))
    if evaluates:
        function.eval()


@dataclass(frozen=True)
class Kernel:
    """Something to call, with the library and the device of the arrays that it takes."""

    function: Any
    case: Case
    library: str
    place: str
    device: Device
    threads: int

    @contextmanager
    def settings(self) -> Iterator[None]:
        """Apply the case's threads and matmul precision for a block of calls, and turn gradients off."""
        with ExitStack() as stack:
            if self.library == TORCH:
                from infermeter.runtimes.torch import settings

                torch = import_module("torch")
                stack.enter_context(settings.threads(self.threads))
                stack.enter_context(settings.precision(self.case.matmul_precision, torch.device(self.place)))
                stack.enter_context(torch.no_grad())
            elif self.library == JAX:
                precision = self.case.matmul_precision or "highest"
                stack.enter_context(import_module("jax").default_matmul_precision(precision))
            yield

    def used_options(self, dtype: str) -> dict[str, Any]:
        """Return the options that it really runs with, given the problem's dtype. A GPU's cache is cold by default."""
        cache = self.case.cache or ("cold" if self.device.uuid else "hot")
        return {"dtype": dtype, "device": self.place, "threads": self.threads, "cache": cache}

    def seed(self, offset: int = 0) -> None:
        """Seed the generators, so that kernels which draw random numbers in the same way draw the same ones."""
        seed_everything((self.case.seed or DEFAULT_SEED) + offset)

    def launch(self, inputs: Inputs) -> Any:
        """Call the kernel, and return its result. JAX's arrays are waited for, and a device of torch's is not."""
        args, kwargs = inputs
        result = self.function(*args, **kwargs)
        if "jax" in sys.modules:
            for _, leaf in leaves(result):
                if hasattr(leaf, "block_until_ready"):
                    leaf.block_until_ready()
        return result
