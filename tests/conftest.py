import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from command import Command
from hypothesis import settings

from infermeter.core.processes.telemetry import TELEMETRY_OFF

os.environ.update(TELEMETRY_OFF)
# Tests run side by side. Threads that spin while they wait for each other then make torch ten times slower.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
settings.register_profile("seeded", derandomize=True, max_examples=100, deadline=None, database=None)
settings.load_profile("seeded")


@cache
def has_gpu():
    import torch

    return torch.cuda.is_available()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no CUDA device")
    if item.get_closest_marker("gpu") and "onnxruntime" in item.name:
        providers = pytest.importorskip("onnxruntime").get_available_providers()
        if "CUDAExecutionProvider" not in providers:
            pytest.skip("needs onnxruntime-gpu")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder that holds `f.py`, with a cache and a temporary folder of its own."""
    for name in ("work", "temp"):
        (tmp_path / name).mkdir()
    shutil.copy(Path(__file__).with_name("factories.py"), tmp_path / "work" / "f.py")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setenv("INFERMETER_CACHE", str(tmp_path / "cache"))
    # Importing torch's compiler sets this, and workers would take it for the user's choice.
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    return tmp_path / "work"


@pytest.fixture
def cli(folder):
    return Command(folder.parent / "temp")
