"""The list of meters. To add one, write a subclass of `Meter` and name it here."""

from functools import cache

from infermeter.core.spec.parts import imported
from infermeter.devices.meter import Meter

_METERS = (
    "infermeter.devices.cpu.rapl:RaplMeter",
    "infermeter.devices.cuda.nvml:NvmlMeter",
    "infermeter.devices.cuda.throttling:ThrottlingMeter",
)


@cache
def meter_types() -> list[type[Meter]]:
    """Return the class of each meter."""
    return [imported(name) for name in _METERS]
