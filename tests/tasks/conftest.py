import sys

import pytest


@pytest.fixture(autouse=True)
def as_a_worker(folder, monkeypatch):
    """Run in a folder of its own, and undo what a worker or a saved script sets for its whole process."""
    import torch

    monkeypatch.setenv("PJRT_NPROC", "1")
    monkeypatch.setattr(sys, "path", list(sys.path))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
    for name in [name for name in sys.modules if name.partition(".")[0].endswith("_task")]:
        del sys.modules[name]
