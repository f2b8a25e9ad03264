import json

import pytest
import records
from command import codes, of_metric, wait_until
from dask_cluster import cluster

import infermeter
from infermeter.analysis.summary import by_candidate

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
        _, told = running.communicate(timeout=300)
        assert running.returncode == 0, told
        document = cli.json("show r.jsonl")
        assert sorted(each["case"]["params"]["n"] for each in document["results"]) == sorted([*range(6)] * 2)
        assert "shared_machine" in codes(document["results"][0])
        assert len(document["runs"]) == 2
        runs = {each["id"]: each["run"] for each in document["results"]}
        assert all(runs[each["baseline"]] == runs[each["candidate"]] for each in of_metric(document))
        assert "6 of 6 cases were there already" in cli(f"{words} --resume").stderr
        assert "has no function nappin" in cli.refusal(f"run t.py:nappin --cluster {address}")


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
