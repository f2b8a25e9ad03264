"""What a profile shows about a GPU: how long it works in a call, and where the host waits for it."""

from __future__ import annotations

from dataclasses import dataclass

from infermeter.core.text.digits import count_of

#: The kinds of waits: for a value that the host needs, and for a tensor that moves to or from the GPU.
SYNCHRONISATION = "synchronisation"
TRANSFERS = "transfers"
#: The operator names under which those moves are reported.
COPY_TO_GPU = "copy to the GPU"
COPY_TO_HOST = "copy to the host"


@dataclass(frozen=True)
class Waits:
    """The times within a call that the host waits for the GPU for one kind of reason."""

    count: int
    #: The operators that wait, each with its file and line where those are known.
    sources: list[str]
    #: The share of the GPU's idle time that follows these waits, while the host queues new work.
    idle_share: float


@dataclass(frozen=True)
class GpuUse:
    """What a GPU does in one call."""

    kernel_count: int
    #: The seconds in which any kernel or copy runs.
    busy_seconds: float
    #: The waits by their kind. A kind that never happens is left out.
    waits: dict[str, Waits]

    @property
    def kernels_in_words(self) -> str:
        """The number of kernels with its noun, as in `1 kernel` or `1,757 kernels`."""
        return count_of(self.kernel_count, "kernel")
