"""The list of meters. To add one, write a subclass of `Meter` and name it here."""

from functools import cache

from infermeter.core.spec.parts import import_named
from infermeter.devices.meter import Meter

_METERS = (
    "infermeter.devices.cpu.rapl:RaplMeter",
    "infermeter.devices.cuda.nvml:NvmlMeter",
    "infermeter.devices.cuda.throttling:ThrottlingMeter",
)


@cache
def meter_types() -> list[type[Meter]]:
    """Return the class of each meter."""
    return [import_named(name) for name in _METERS]
