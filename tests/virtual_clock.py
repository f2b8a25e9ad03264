"""A clock that moves only when a test moves it."""

import sys
import time
from types import SimpleNamespace


class VirtualClock:
    """Takes the place of the host's clock in every module of infermeter that has been imported."""

    def __init__(self, monkeypatch):
        self.now_ns = 0
        fakes = {"perf_counter": self.seconds, "perf_counter_ns": lambda: self.now_ns}
        fake_module = SimpleNamespace(**{**vars(time), **fakes})
        for module_name, module in list(sys.modules.items()):
            if not module_name.startswith("infermeter."):
                continue
            if vars(module).get("time") is time:
                monkeypatch.setattr(module, "time", fake_module)
            for name, fake in fakes.items():
                if vars(module).get(name) is getattr(time, name):
                    monkeypatch.setattr(module, name, fake)

    def seconds(self):
        return self.now_ns / 1e9

    def advance(self, seconds):
        self.now_ns += round(seconds * 1e9)

    def wait_until(self, moment_ns):
        self.now_ns = max(self.now_ns, moment_ns)
