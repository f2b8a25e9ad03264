"""Finds out whether the chart engine, `vl_convert`, can run in this process."""

from __future__ import annotations

import resource
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

from infermeter.errors import install_line

_MEMORY_LIMIT_NAMES = {resource.RLIMIT_AS: "ulimit -v", resource.RLIMIT_DATA: "ulimit -d"}
#: This script draws an empty chart, under the resource limits that it is given as `KIND=BYTES`, and dumps no core.
_TRIAL_SCRIPT = """
import resource, sys, vl_convert
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for argument in sys.argv[1:]:
    kind, limit = map(int, argument.split("="))
    resource.setrlimit(kind, (limit, limit))
vl_convert.vegalite_to_svg({"mark": "point"})
"""


def why_no_charts() -> str | None:
    """Return why charts cannot be drawn here, with the remedy, or None if they can."""
    if not find_spec("vl_convert"):
        return f"Charts need vl-convert-python: {install_line('report')}"
    soft_limits = {kind: resource.getrlimit(kind)[0] for kind in _MEMORY_LIMIT_NAMES}
    limits = tuple((kind, limit) for kind, limit in soft_limits.items() if limit != resource.RLIM_INFINITY)
    if limits and not _engine_starts_under(limits):
        names = " and ".join(_MEMORY_LIMIT_NAMES[kind] for kind, _ in limits)
        return f"The chart engine reserves more memory than {names} allows. Lift that limit to get charts."
    return None


@cache
def _engine_starts_under(limits: tuple[tuple[int, int], ...]) -> bool:
    """Return whether the chart engine starts in the memory that these resource limits leave to this process.

    Its JavaScript engine reserves tens of gigabytes, and aborts the process if it cannot. So another process tries.
    """
    import psutil

    memory = psutil.Process().memory_info()
    used_bytes = {resource.RLIMIT_AS: memory.vms, resource.RLIMIT_DATA: getattr(memory, "data", memory.rss)}
    arguments = [f"{kind}={max(0, limit - used_bytes[kind])}" for kind, limit in limits]
    command = [sys.executable, "-c", _TRIAL_SCRIPT, *arguments]
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
