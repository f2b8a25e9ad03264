"""One folder for each runtime. `interface.py` has the interface that they implement."""

from infermeter.core.spec.setup import Setup

__all__ = ["Setup"]
