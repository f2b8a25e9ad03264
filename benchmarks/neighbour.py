"""A bursty CPU neighbour: one process for each core, busy a third of the time, in bursts of about 100 ms."""

import contextlib
import os
import random
import subprocess
import sys
import time


@contextlib.contextmanager
def bursty_neighbour():
    processes = [subprocess.Popen([sys.executable, "-S", __file__]) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def quiet_and_bursty(benchmark):
    """Return two benchmarks, such as `gate_quiet` and `gate_bursty` for `gate`. The second has the neighbour."""

    def on(is_bursty):
        def run():
            with bursty_neighbour() if is_bursty else contextlib.nullcontext():
                yield from benchmark()

        run.__name__ = f"{benchmark.__name__}_{'bursty' if is_bursty else 'quiet'}"
        return run

    return [on(False), on(True)]


if __name__ == "__main__":
    parent, memory = os.getppid(), bytearray(8 << 20)
    while os.getppid() == parent:
        end = time.monotonic() + random.expovariate(1 / 0.1)
        while time.monotonic() < end:
            bytes(memory)  # it takes the caches as well as the core
        time.sleep(random.expovariate(1 / 0.2))
