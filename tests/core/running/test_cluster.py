import json
import os

import numpy
import onnx_graphs
import pytest
import records
from command import codes, of_metric, wait_until
from dask_cluster import cluster

import infermeter
from infermeter.core.analysis.summary import by_candidate
from infermeter.core.planning.plan import make_plan
from infermeter.devices.cpu import host

TRAVELLING = "from helper import wait\n\ndef napping(n=0, ms=5):\n    return lambda: wait(ms)\n"
HELPER = "import time\n\ndef wait(ms):\n    time.sleep(ms / 1e3)\n"


@pytest.mark.slow
def test_a_sweep_survives_a_lost_worker_and_has_each_case_once(cli, folder):
    (folder / "t.py").write_text(TRAVELLING)
    (folder / "helper.py").write_text(HELPER)
    with cluster(folder.parent / "elsewhere", 2) as (address, workers):
        words = f"run t.py:napping --set n=0,1,2,3,4,5 --vs set=ms=6 --iterations 3 --cluster {address} -o r.jsonl"
        running = cli.start(words)
        wait_until(lambda: (folder / "r.jsonl").exists() and (folder / "r.jsonl").read_text().count('"result"') >= 4)
        workers[0].kill()
        _, stderr = running.communicate(timeout=300)
        assert running.returncode == 0, stderr
        document = cli.json("show r.jsonl")
        assert sorted(each["case"]["params"]["n"] for each in document["results"]) == sorted([*range(6)] * 2)
        assert "shared_machine" in codes(document["results"][0])
        assert len(document["runs"]) == 2
        runs = {each["id"]: each["run"] for each in document["results"]}
        assert all(runs[each["baseline"]] == runs[each["candidate"]] for each in of_metric(document))
        assert "6 of 6 cases were there already" in cli(f"{words} --resume").stderr
        assert "has no function nappin" in cli.refusal(f"run t.py:nappin --cluster {address}")


LOOKING = """
import json, os
def looking(notes):
    json.dump(dict(os.environ), open(notes, "w"))
    return lambda: None
def taking():
    import numpy
    return (lambda x: x + 1), (numpy.ones((1, 4), "f"),)
"""


@pytest.mark.slow
def test_a_worker_as_the_docs_start_it_measures_as_a_local_run_does(cli, folder, monkeypatch):
    (folder / "t.py").write_text(LOOKING)
    (folder / "items").mkdir()
    numpy.save(folder / "items" / "a.npy", numpy.ones((1, 4), "f"))
    onnx_graphs.linear(folder)
    monkeypatch.setenv("MKL_NUM_THREADS", "3")
    with cluster(folder.parent / "elsewhere", 1, nanny=True) as (address, _):
        once = f"--iterations 1 --warmup 0 --cluster {address}"
        cli(f"run t.py:looking --set notes={folder / 'notes'} {once}")
        cli(f"run t.py:taking --data items {once}")
        (result,) = cli.json(f"run linear.onnx {once}")["results"]
        assert "On a worker of the cluster" in cli.refusal(f"run absent.onnx {once}")
    seen, names = json.loads((folder / "notes").read_text()), ("OMP_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_")
    assert [seen.get(name) for name in names] == [os.environ.get(name) for name in names]
    assert seen["MKL_NUM_THREADS"] == "3"
    assert (result["case"]["model"], result["case"]["threads"]) == ("linear.onnx", host.default_threads())


def test_a_file_too_large_to_send_is_left_for_the_workers_to_find(folder, monkeypatch):
    running = pytest.importorskip("infermeter.core.running.cluster")
    monkeypatch.setattr(running, "_MAX_SHIPPED_BYTES", 10)
    (folder / "small.txt").write_text("a\n")
    (folder / "large.txt").write_text("a\n" * 10)
    plan = make_plan("f.py:nap", {"data": "small.txt"}, ["data=large.txt"])
    assert {os.path.basename(path) for path in running._shipped_files(plan.groups)} == {"f.py", "small.txt"}


def test_unlike_machines_are_never_pooled(folder):
    report = infermeter.run("f.py:nap", set={"answer": [1, 2]}, vs="set=ms=2", iterations=1, warmup=0)
    assert len(by_candidate(report)) == 1
    for result in report.results:
        result.case["machine"] = f"machine {result.case['params']['answer']}"
    assert len(by_candidate(report)) == 2
    unlike = records.report(records.result(batch=1, machine="a"), records.result(batch=2, machine="b"))
    assert unlike.to_dict()["scaling"] == []


def test_a_sweep_spreads_over_gpus(cli, folder):
    (folder / "g.py").write_text("import time\ndef on(device, n):\n    return lambda: time.sleep(0.2)\n")
    document = json.loads(
        cli("run g.py:on --set n=0,1,2,3 --device cuda --gpus 2,5 --iterations 2 --warmup 0 --format json").stdout
    )
    assert [each["case"]["params"]["n"] for each in document["results"]] == [0, 1, 2, 3]
    assert {each["case"]["device"] for each in document["results"]} == {"cuda:2", "cuda:5"}
    with pytest.raises(infermeter.UsageError, match="--device cuda"):
        infermeter.run("f.py:nap", gpus=[0])
