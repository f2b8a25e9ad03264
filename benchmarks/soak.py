"""A long sweep whose workers and controller are killed at random, and which is resumed until it ends.

python benchmarks/soak.py [CASES]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from side_by_side import INFERMETER, SUBJECTS

import infermeter


def soak(count=2000):
    chance, kills, descriptors = random.Random(0), Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        (temp := Path(folder, "temp")).mkdir()
        seeds = ",".join(map(str, range(count)))
        words = [
            f"{SUBJECTS}:waiting",
            "--seed",
            seeds,
            "--iterations",
            "1",
            "--warmup",
            "0",
            "-o",
            "all.jsonl",
            "--resume",
        ]
        status = None
        while status is None:
            options = {"cwd": folder, "env": {**os.environ, "TMPDIR": str(temp)}, "stderr": subprocess.DEVNULL}
            controller, end = psutil.Popen([INFERMETER, "run", *words], **options), time.time() + chance.uniform(5, 30)
            while (status := controller.poll()) is None and time.time() < end:
                time.sleep(chance.uniform(0, 2))
                with suppress(psutil.Error):
                    descriptors.append(controller.num_fds())
                    for worker in [each for each in controller.children() if "boot.py" in str(each.cmdline())][:1]:
                        worker.kill()
                        kills["workers"] += 1
            if status is None:
                controller.kill()
                controller.wait()
                kills["controllers"] += 1
        time.sleep(2)
        ours = (each.info["environ"] or {} for each in psutil.process_iter(["environ"]))
        left = sum(each.get("TMPDIR", "").startswith(str(temp)) for each in ours), len(list(temp.iterdir()))
        results = infermeter.load(Path(folder, "all.jsonl")).results
    seen = Counter(each.case["seed"] for each in results)
    outcomes = Counter(each.error.kind if each.error else "ok" for each in results)
    yield f"{count:,} cases; killed: {dict(kills)}; exit status {status}", str(dict(outcomes))
    yield "Lost, and repeated", f"{count - len(seen)}, {len(results) - len(seen)}"
    yield "Processes and files left; most descriptors open", f"{left[0]}, {left[1]}; {max(descriptors)}"


if __name__ == "__main__":
    for what, figure in soak(*map(int, sys.argv[1:])):
        print(f"| {what} | {figure} |")
