"""CPU and RAM energy, from the RAPL counters of Linux. They count the whole socket, not one process."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from infermeter.devices.meter import EnergyCounters, Meter, Unavailable

POWERCAP = Path("/sys/class/powercap")


@dataclass(frozen=True)
class Counter:
    """The energy counter of one RAPL domain."""

    #: What it counts: `cpu` or `ram`.
    part: str
    file: Path
    #: The joules at which it starts again from zero.
    wrap: float

    def read(self) -> float:
        """Return the joules so far."""
        return int(self.file.read_text()) / 1e6


def counters() -> list[Counter]:
    """Return a counter for each socket and each memory domain, or raise `Unavailable` with the reason.

    The other domains are parts or sums of those.
    """
    readable = []
    try:
        for zone in sorted(POWERCAP.glob("intel-rapl:*")):  # AMD's go by this name too
            name = (zone / "name").read_text().strip()
            if name.startswith("package") or name == "dram":
                wrap = int((zone / "max_energy_range_uj").read_text()) / 1e6
                counter = Counter("ram" if name == "dram" else "cpu", zone / "energy_uj", wrap)
                counter.read()  # only this shows whether we may
                readable.append(counter)
    except PermissionError:
        raise Unavailable(f"only root may read RAPL; allow it with: sudo chmod a+r {POWERCAP}/*/energy_uj") from None
    except (OSError, ValueError) as error:
        raise Unavailable(f"the RAPL counters cannot be read: {error}") from None
    if not readable:
        raise Unavailable("this machine has no RAPL energy counter")
    return readable


class RaplMeter(Meter):
    """Offers the energy counters of the processor and its memory."""

    def energy_counters(self) -> EnergyCounters:
        """Return every RAPL counter, and the reason for each part that has none."""
        try:
            available = counters()
        except Unavailable as reason:
            return EnergyCounters(reasons=dict.fromkeys(("cpu_energy", "ram_energy"), str(reason)))
        if any(counter.part == "ram" for counter in available):
            return EnergyCounters(available)
        return EnergyCounters(available, {"ram_energy": "this processor's RAPL has no memory domain"})
