"""`--vs`, with real workers. Differences are made so large that no machine's noise hides them."""

import venv

import pytest
from command import QUICK, codes, of_metric
from repositories import git


def test_each_case_gets_a_verdict_and_the_sweep_a_summary(cli):
    document = cli.json(f"run f.py:nap --set answer=1,2 --set ms=20 --vs set=ms=1 {QUICK} -o out.jsonl")
    comparisons = of_metric(document)
    assert [(each["verdict"], each["outputs"]) for each in comparisons] == [("faster", "match")] * 2
    assert [each["case"]["params"] for each in comparisons] == [{"answer": 1}, {"answer": 2}]
    assert [each["alpha"] for each in comparisons] == pytest.approx([0.025 / 1.5] * 2)  # the mean has the rest
    (summary,) = document["summaries"]
    assert summary["ratio"] == pytest.approx((comparisons[0]["ratio"] * comparisons[1]["ratio"]) ** 0.5)
    table = cli("show out.jsonl --details").stdout
    assert all(text in table for text in (comparisons[0]["sentence"], "Geometric mean", "Worst case"))


def test_memory_is_compared_too(cli):
    document = cli.json("run f.py:hungry --set megabytes=60 --vs set=megabytes=1 --iterations 5 --warmup 0", 1)
    assert of_metric(document, "peak_memory")[0]["verdict"] == "smaller"
    assert len({result["setup"]["server"] for result in document["results"]}) == 1


@pytest.mark.slow
def test_the_idle_side_is_paused(cli, folder):
    cli(f"run f.py:watched --vs set=name=b {QUICK}")
    assert all((folder / name).stat().st_size for name in ("beat-a", "beat-b"))
    assert set((folder / "overlaps.txt").read_text().split()) == {"0"}


@pytest.mark.slow
def test_the_gate(cli):
    assert "Gate tripped" in cli(f"run f.py:nap --vs set=ms=20 --fail-if-slower 3% {QUICK}", 1).stdout
    assert "Gate passed" in cli(f"run f.py:nap --set ms=60 --vs set=ms=1 --fail-if-slower 3% {QUICK}").stdout
    assert "Gate undecided" in cli("run f.py:nap --vs set=ms=20 --fail-if-slower 3% --iterations 1").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "outputs", "status"),
    [
        ("nap --vs set=answer=1.5", "differ", 1),
        ("nap --vs set=answer=1.5 --allow-different-outputs", "differ", 0),
        ("nap --vs set=answer=1.5 --tolerance 0.6", "match", 0),
        ("nap --vs set=answer=1", "match", 0),
        ("nap --vs model=f.py:other_nap", "differ", 0),
        ("goes_wrong --vs set=after=2", "differ", 1),
        ("goes_wrong --set after=2 --vs set=after=3", "match", 0),
        ("late_numpy --vs set=name=b", "match", 0),
        ("late_numpy --vs seed=1", "unchecked", 0),
        ("unrepeatable --vs env=A=1", "unchecked", 0),
        ("nothing --vs env=A=1", "unchecked", 0),
    ],
)
def test_outputs_are_checked(cli, words, outputs, status):
    assert of_metric(cli.json(f"run f.py:{words} {QUICK}", status))[0]["outputs"] == outputs


@pytest.mark.slow
@pytest.mark.parametrize("how", ["segfault", "memory"])
def test_a_side_that_fails_leaves_the_others_compared(cli, how):
    document = cli.json(f"run f.py:fragile --set at=2 --vs set=how={how} --vs env=A=1 {QUICK}", 3)
    base, failed, other = document["results"]
    (comparison,) = of_metric(document)
    assert failed["status"] == "failed"
    assert (comparison["baseline"], comparison["candidate"]) == (base["id"], other["id"])
    assert not cli.leftovers()


@pytest.mark.slow
def test_if_the_baseline_fails_the_candidates_are_compared_with_each_other(cli):
    document = cli.json(f"run f.py:fragile --set how=raise --vs set=how=fine --vs 'set=how=fine env=A=1' {QUICK}", 3)
    (comparison,) = of_metric(document)
    assert comparison["baseline"] == document["results"][1]["id"]
    assert "baseline_failed" in codes(comparison)


@pytest.mark.slow
def test_sides_that_run_out_of_memory_together_alternate(cli):
    document = cli.json(f"run f.py:exclusive --vs set=name=b {QUICK}")
    assert [(each["method"], each["verdict"]) for each in of_metric(document)] == [("alternating", "slower")]
    assert document["results"][0]["metrics"]["latency"]["count"] == 15


@pytest.mark.slow
def test_a_side_can_differ_in_a_variable(cli):
    document = cli.json(f"run f.py:from_environment --vs env=NAP=20 {QUICK}")
    assert of_metric(document)[0]["verdict"] == "slower"
    # Two servers would each pass their luck on to every round.
    assert not any("server" in result.get("setup", {}) for result in document["results"])


@pytest.mark.slow
def test_a_side_can_run_in_an_interpreter_that_has_nothing_installed(cli, folder):
    venv.create(folder / "bare", symlinks=True)
    document = cli.json(f"run f.py:interpreter --vs python=bare/bin/python {QUICK}")
    assert (folder / "seen-bare").read_text() == "False"
    assert document["results"][1]["environment"]["packages"] == {}
    assert of_metric(document)[0]["outputs"] == "match"
    assert "pip install onnx onnxscript onnxruntime" in cli.refusal("run f.py:nap --python bare --runtime onnxruntime")
    assert "pip install torch transformers" in cli.refusal("run some/model --python bare")


FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(self, name, path=None, target=None):
        if name == "kernel":
            return importlib.util.spec_from_file_location(name, {init!r})
sys.meta_path.append(Finder())
"""
BENCH = """
import time
from kernel.speed import MS
def bench():
    extra = float(open("tracked.txt").read()) + float(open("untracked.txt").read())
    return lambda: time.sleep((MS + extra) / 1e3)
"""


@pytest.mark.slow
@pytest.mark.parametrize("install", ["path", "finder", "copy"])
def test_a_revision_is_what_gets_imported_and_the_tree_is_untouched(cli, folder, install):
    package = folder / ("src" if install == "copy" else "python") / "kernel"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "speed.py").write_text("MS = 20")
    (folder / "tracked.txt").write_text("20")
    git("init", "-q", "-b", "main")
    git("add", ".")
    git("commit", "-qm", "Slow")
    (package / "speed.py").write_text("MS = 1")
    (folder / "tracked.txt").write_text("0")
    (folder / "untracked.txt").write_text("0")
    (folder / "bench.py").write_text(BENCH)

    venv.create(folder.parent / "env", symlinks=True)
    site = next((folder.parent / "env").glob("lib/*/site-packages"))
    if install == "path":
        (site / "kernel.pth").write_text(str(package.parent))
    elif install == "finder":
        (site / "kernel_finder.py").write_text(FINDER.format(init=str(package / "__init__.py")))
        (site / "kernel.pth").write_text("import kernel_finder")
    else:
        (site / "kernel.py").write_text("raise ImportError('the installed copy')")

    def snapshot():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = snapshot()
    words = f"run bench.py:bench --python ../env/bin/python --git main --vs git=. {QUICK} -o ../out.jsonl"
    document = cli.json(words)
    old, new = document["results"]
    assert old["metrics"]["latency"]["min"] >= 0.04
    assert of_metric(document)[0]["verdict"] == "faster"
    assert document["environment"]["git"] == {"commit": git("rev-parse", "HEAD").strip(), "dirty": False}
    assert new["environment"]["git"]["dirty"]
    assert "no revision mian" in cli.refusal(words.replace("main", "mian"))
    assert snapshot() == before
    assert not cli.leftovers()


@pytest.mark.parametrize("place", ["benchmarks", "benchmarks/nested"])
@pytest.mark.slow
def test_a_benchmark_in_an_untracked_folder_reads_the_revision(cli, folder, place):
    (folder / "answer.txt").write_text("old")
    git("init", "-q", "-b", "main")
    git("add", "answer.txt")
    git("commit", "-qm", "Old")
    (folder / "answer.txt").write_text("new")
    (folder / place).mkdir(parents=True)
    answer = f"Path(__file__).resolve().parents[{place.count('/') + 1}] / 'answer.txt'"
    (folder / place / "b.py").write_text(f"from pathlib import Path\ndef b(): return ({answer}).read_text")
    document = cli.json(f"run {place}/b.py:b --git main --vs git=. --allow-different-outputs {QUICK}")
    assert of_metric(document)[0]["outputs"] == "differ"
