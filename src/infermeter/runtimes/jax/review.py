"""Watches a JAX runner's calls for what would make their times misleading."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.runtimes.jax.compiling import compilation_count, device_name, matmul_precision
from infermeter.runtimes.jax.native import main_float_dtype


class CallReviewer:
    """Provides a runner's `context` and `review`, which together find compilations during timed calls.

    `opaque_call` is the runner's call if we did not compile it. The review then makes it once, to inspect its result.
    """

    def __init__(self, case: Case, device: Any, opaque_call: Callable[[], Any] | None) -> None:
        self._precision = matmul_precision(case)
        self._device = device
        self._opaque_call = opaque_call
        self._compilations_in_phase = 0

    @contextmanager
    def context(self) -> Iterator[None]:
        """Apply the case's matmul precision for a block of calls, and count the compilations during it."""
        import jax

        # They are counted block by block, as another side may compile in the same process.
        count_before = compilation_count()
        with jax.default_matmul_precision(self._precision):
            yield
        self._compilations_in_phase += compilation_count() - count_before

    def review(self, phase: str) -> Setup:
        """Report on a finished phase: where an opaque call ran, or that timed calls included compilation."""
        setup = Setup()
        if self._opaque_call is not None and phase == "first_call":
            with self.context():
                setup = _inspect_result(self._opaque_call(), self._device)
        if phase == "timed" and self._compilations_in_phase:
            setup.findings["recompiled"] = (
                f"JAX compiled {self._compilations_in_phase} times during timed calls, so they include compilation. "
                "Jit the function once, outside the callable, and keep its shapes and static arguments fixed."
            )
        self._compilations_in_phase = 0
        return setup


def _inspect_result(result: Any, device: Any) -> Setup:
    """Report the dtype of a call's result, and warn if it holds no JAX array or lies on another device."""
    import jax

    arrays = [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array)]
    if not arrays:
        message = (
            "The callable returns no JAX array, so nothing shows that JAX ran it or had finished. "
            "Return its results, or use --runtime python."
        )
        return Setup(findings={"not_waited": message})
    setup = Setup()
    dtype = main_float_dtype(arrays)
    if dtype:
        setup.facts["dtype"] = dtype
    other_devices = [other for array in arrays for other in array.devices() if other != device]
    if other_devices:
        actual_device = device_name(other_devices[0])
        setup.facts["device"] = actual_device
        setup.findings["fallback"] = (
            f"The result is on {actual_device}, not {device_name(device)}. "
            "Put the callable's arrays on the device that the factory is given."
        )
    return setup
