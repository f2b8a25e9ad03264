"""Notices a GPU that lowers its clock during the timing, because it is too hot or draws too much power."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda import nvml
from infermeter.devices.meter import Meter, Unavailable

#: The bits of NVML's clock event reasons that mean throttling. The others mean an idle GPU or a chosen clock.
_CAUSES = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power supply",
}
#: A block counts as throttled if it ends below this share of the GPU's top clock, with one of those causes.
_FULL_SPEED_SHARE = 0.95
#: Throttling is reported once it shows in this share of the blocks.
_NOTABLE_SHARE_OF_BLOCKS = 0.1


class ThrottlingMeter(Meter):
    """Reads each GPU's clock after every timed block, while the load that caused any throttling is still fresh."""

    def __init__(self, gpus: Sequence[str]) -> None:
        super().__init__(gpus)
        self._exit_stack = ExitStack()
        self._library: Any = None
        self._is_readable = bool(gpus)
        self._blocks = 0
        self._megahertz: list[int] = []
        self._throttled: list[nvml.ClockState] = []

    def before_block(self) -> None:
        """Start NVML before a worker's first block, as that takes too long to do between a block and its reading."""
        if self._is_readable and self._library is None:
            try:
                self._library = self._exit_stack.enter_context(nvml.open_library())
            except Unavailable:
                self._is_readable = False

    def after_block(self) -> None:
        """Note the clock of each GPU, and the slowest one that is throttled."""
        if not self._is_readable:
            return
        try:
            states = [nvml.clock_state(self._library, uuid) for uuid in self.gpus]
        except Unavailable:  # as under MIG, or in a virtual machine
            self._is_readable = False
            return
        self._blocks += 1
        self._megahertz += [state.megahertz for state in states]
        throttled = [state for state in states if _is_throttled(state)]
        if throttled:
            self._throttled.append(min(throttled, key=lambda state: state.megahertz))

    def summary(self) -> Setup:
        """Return the range of the clock over all blocks so far, and a finding if the GPU was throttled in many."""
        if not self._blocks:
            return Setup()
        setup = Setup({"gpu_clock_mhz": [min(self._megahertz), max(self._megahertz)]})
        if len(self._throttled) >= _NOTABLE_SHARE_OF_BLOCKS * self._blocks:
            setup.findings["gpu_throttled"] = self._finding()
        return setup

    def _finding(self) -> str:
        """Return the message that says how often and how far the clock fell, and why."""
        slowest = min(self._throttled, key=lambda state: state.megahertz)
        causes = Counter(cause for state in self._throttled for cause in _causes_of(state))
        return (
            f"The GPU was throttled by {causes.most_common(1)[0][0]} in {len(self._throttled)} of {self._blocks} "
            f"blocks, down to {slowest.megahertz} MHz from {slowest.top_megahertz}. Its times depend on the load "
            "that came before them. For steady times, fix a lower clock with nvidia-smi --lock-gpu-clocks."
        )

    def close(self) -> None:
        """Shut NVML down, until the next worker's first block."""
        self._exit_stack.close()
        self._library = None


def _causes_of(state: nvml.ClockState) -> list[str]:
    """Return each cause of throttling that the driver reports."""
    return [cause for bit, cause in _CAUSES.items() if state.reasons & bit]


def _is_throttled(state: nvml.ClockState) -> bool:
    """Return whether the driver holds the clock well below its top speed."""
    return bool(_causes_of(state)) and state.megahertz < _FULL_SPEED_SHARE * state.top_megahertz
