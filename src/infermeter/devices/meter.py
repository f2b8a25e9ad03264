"""The controller's interface to sensors, which it reads from outside the worker. `meters.py` lists them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Protocol

from infermeter.core.spec.metrics import MetricKind
from infermeter.core.spec.setup import Setup


class Unavailable(Exception):
    """A sensor cannot be read. The message is the reason, with a remedy where there is one."""


class EnergyCounter(Protocol):
    """A running total of joules."""

    @property
    def part(self) -> str:
        """What it counts: `cpu`, `ram` or `gpu`."""

    @property
    def wrap(self) -> float:
        """The joules at which it starts again from zero, or 0 if it never does."""

    def read(self) -> float:
        """Return the total so far."""


@dataclass(frozen=True)
class EnergyCounters:
    """The counters that a meter offers."""

    counters: Sequence[EnergyCounter] = ()
    #: For each metric that it should offer and cannot, the reason.
    reasons: Mapping[str, str] = field(default_factory=dict)


class Meter:
    """Watches one side's hardware, through all its workers. A meter overrides only the methods that it has a use for.

    No method is called while a call is timed. One that cannot read its sensor gives the reason, and raises nothing.
    """

    #: The metrics that its readings add to the usual ones.
    metrics: ClassVar[Mapping[str, MetricKind]] = {}

    def __init__(self, gpus: Sequence[str]) -> None:
        """`gpus` are the UUIDs of the GPUs that the side uses, if any."""
        self.gpus = gpus

    def before_block(self) -> None:
        """Read the sensors just before a block of timed calls."""

    def after_block(self) -> None:
        """Read the sensors just after a block of timed calls."""

    def report(self, pid: int, our_processes: int) -> Setup:
        """Return the readings, facts, findings and reasons for a worker that has been timed and is still alive.

        `our_processes` is how many processes of ours are on its GPU, itself included.
        """
        return Setup()

    def summary(self) -> Setup:
        """Return the facts and findings about all the side's blocks so far. Each summary replaces the one before."""
        return Setup()

    def energy_counters(self) -> EnergyCounters:
        """Return the counters to read around the blocks of the energy pass."""
        return EnergyCounters()

    def close(self) -> None:
        """Release the sensors when a worker ends. The blocks of another worker may follow."""
