"""Whether charts can be drawn here."""

from __future__ import annotations

import resource
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

from infermeter.errors import install_line

_LIMITS = {resource.RLIMIT_AS: "ulimit -v", resource.RLIMIT_DATA: "ulimit -d"}
# It is given the limits that leave it as much room as this process has.
_TRIAL = """
import resource, sys, vl_convert
for kind, most in [(resource.RLIMIT_CORE, 0), *(map(int, each.split("=")) for each in sys.argv[1:])]:
    resource.setrlimit(kind, (most, most))
vl_convert.vegalite_to_svg({"mark": "point"})
"""


def why_no_charts() -> str | None:
    """The cause and its remedy, or None if they can be drawn."""
    if not find_spec("vl_convert"):
        return f"Charts need vl-convert-python: {install_line('report')}"
    limits = tuple((kind, most) for kind in _LIMITS if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY)
    if limits and not _starts_under(limits):
        named = " and ".join(_LIMITS[kind] for kind, _ in limits)
        return f"The chart engine reserves more memory than {named} allows. Lift that limit to get charts."
    return None


@cache
def _starts_under(limits: tuple[tuple[int, int], ...]) -> bool:
    """Its JavaScript engine reserves tens of gigabytes, and aborts the process if it cannot. So another one tries."""
    import psutil

    memory = psutil.Process().memory_info()
    used = {resource.RLIMIT_AS: memory.vms, resource.RLIMIT_DATA: getattr(memory, "data", memory.rss)}
    room = [f"{kind}={max(0, most - used[kind])}" for kind, most in limits]
    trial = subprocess.run([sys.executable, "-c", _TRIAL, *room], stdin=subprocess.DEVNULL, capture_output=True)
    return trial.returncode == 0
