"""The controller's side of a plain call."""

from infermeter.core.planning.control import Control


class CallControl(Control):
    """Lets the shapes of a sweep share a worker."""

    def shares_worker_with_other_shapes(self) -> bool:
        """Return True, as a call leaves the model as the next shape needs it."""
        return True
