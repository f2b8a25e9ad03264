"""Reading, reporting and dispatching at sizes well above real use.

python benchmarks/scale.py [BENCHMARK...]
"""

import json
import random
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from side_by_side import HERE, INFERMETER, SUBJECTS, main, timed, weighed

from infermeter.core.spec.record import Block

sys.path.append(str(HERE.parent / "tests"))
import foreign
import records
from dask_cluster import cluster


def files_of(count):
    yield "operator_benchmark's log", foreign.operator_log(*(1.0 + each for each in range(count)))
    header = foreign.FILES["operator-benchmark-csv"].splitlines()[0]
    yield "its CSV", header + "".join(f"\nPyTorch,a,a_M{n}_cpu,short,False,{n}.500000" for n in range(count)) + "\n"
    yield "OpenXLA", foreign.openxla(*(foreign.xla_entry(1 + each, 1.0 + each) for each in range(count)))
    rows = f"{foreign.LINEAR}[BATCH][8] 0.500 0.500 0.600 0.700\n" * 99
    yield "DeepPool", "".join(f"{rows.replace('BATCH', str(1 + n))}SUM(avg) 49.500\n" for n in range(count // 100))
    document = json.loads(foreign.FILES["optimum-benchmark"])
    shapes = document["config"]["scenario"]["input_shapes"]
    yield "optimum-benchmark", "".join(json.dumps(document) + "\n" for shapes["batch_size"] in range(1, count + 1))
    yield "ours", records.report(*(records.result(batch=1 + each) for each in range(count))).render("jsonl")


def reading():
    """10,000 and 100,000 results are loaded; and `show` prints the tables of the 10,000 too."""
    figures, load = {}, (sys.executable, "-c", "import infermeter; infermeter.load('file')")
    with tempfile.TemporaryDirectory() as folder:
        for count in (10_000, 100_000):
            for name, text in files_of(count):
                Path(folder, "file").write_text(text)
                for command in [(INFERMETER, "show", "file")] * (count == 10_000) + [load]:
                    seconds, peak, _ = weighed(*command, folder=folder)
                    figures.setdefault(name, []).append(f"{seconds:.1f} s, {peak / 1e6:.0f} MB")
    yield from ((name, " | ".join(each)) for name, each in figures.items())


def page():
    from playwright.sync_api import sync_playwright

    chance, results = random.Random(0), []
    for number in range(1000):
        result = records.result(0.01, batch=1 + number % 40, seq=16 * (1 + number // 40))
        blocks = [Block("timed", p, p, [chance.lognormvariate(-4.6, 0.1) for _ in range(200)]) for p in range(5)]
        results.append(replace(result, samples=blocks))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        records.report(*results).save(Path(folder, "many.jsonl"))
        seconds, _ = timed(INFERMETER, "show", "many.jsonl", "-o", "many.html", folder=folder)
        quiet = ["--disable-background-networking", "--disable-component-update"]
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page()
        start = time.perf_counter()
        tab.goto(Path(folder, "many.html").as_uri())
        tab.screenshot()
        opening, size = time.perf_counter() - start, Path(folder, "many.html").stat().st_size
    yield (
        "A page of 1,000 results, a million samples",
        f"{size / 1e6:.1f} MB, made in {seconds:.1f} s, drawn in {opening:.1f} s",
    )


def sweep(folder, count, seconds, *more):
    words = [
        "--set",
        f"seconds={seconds}",
        "--seed",
        ",".join(map(str, range(count))),
        "--iterations",
        "1",
        "--warmup",
        "0",
    ]
    return weighed(INFERMETER, "run", f"{SUBJECTS}:waiting", *words, *more, "--format", "csv", folder=folder)[:2]


def dispatch():
    with tempfile.TemporaryDirectory() as folder, cluster(Path(folder, "one"), 1) as (address, _):
        here = sweep(folder, 200, 0)[0] / 200
        found = {count: sweep(folder, count, 0, "--cluster", address) for count in (100, 1000)}
        there = (found[1000][0] - found[100][0]) / 900
        yield "A case without work: on a cluster, and here", f"{there * 1e3:.0f} ms, {here * 1e3:.0f} ms"
        yield (
            "The controller's peak memory",
            ", ".join(f"{peak / 1e6:.0f} MB at {n:,} cases" for n, (_, peak) in found.items()),
        )
        alone = sweep(folder, 16, 1.5, "--cluster", address)[0]
        with cluster(Path(folder, "two"), 2) as (address, _):
            both = sweep(folder, 16, 1.5, "--cluster", address)[0]
        yield "16 cases that wait: two workers over one", f"{both / alone:.3f} ({both:.1f} s, {alone:.1f} s)"


if __name__ == "__main__":
    main([reading, page, dispatch])
