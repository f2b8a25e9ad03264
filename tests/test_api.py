import os
import time

import pytest
import torch

import infermeter

QUICK = {"iterations": 15, "warmup": 1}
pytestmark = pytest.mark.usefixtures("folder")


def test_the_public_names():
    assert sorted(infermeter.__all__) == [
        *("Comparison", "Finding", "Metric", "Report", "Result", "UsageError"),
        *("bisect", "check", "compare", "generate", "layers", "load", "op", "ops", "run", "tune"),
    ]
    assert all(getattr(infermeter, name) for name in infermeter.__all__)


def test_a_list_of_inputs_is_one_value_unless_the_callable_takes_its_items():
    seen = []
    for function in (lambda items: seen.append(items), lambda first, second: seen.append(first + second)):
        infermeter.run(function, inputs=[1, 2], iterations=1, warmup=0)
    assert (seen[0], seen[-1]) == ([1, 2], 3)


def test_run_mirrors_the_command():
    report = infermeter.run("f.py:nap", set={"ms": [1, 2]}, vs="set=answer=2", output="out.jsonl", **QUICK)
    assert [result.case["params"]["ms"] for result in report.results] == [1, 1, 2, 2]
    assert report.exit_status == 1
    assert infermeter.load("out.jsonl").to_dict() == report.to_dict()
    assert "<table" in report._repr_html_() and "Outputs differ" in repr(report)


def test_live_callables_run_here_and_say_so():
    report = infermeter.run(lambda: time.sleep(0.02), vs=lambda: time.sleep(0.001), iterations=15, warmup=1)
    comparison, total = report.comparisons
    assert (comparison.metric, total.metric) == ("latency", "mean_latency")
    assert (comparison.verdict, comparison.method) == ("faster", "in-process")
    for result in report.results:
        assert {block.process for block in result.samples} == {os.getpid()}
        assert "in_process" in {finding.code for finding in result.findings}
        assert result.metrics["peak_memory"].value is None


def test_a_live_module_is_left_as_it_was():
    module = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout())
    threads = torch.get_num_threads()
    changes = [{"dtype": "bfloat16"}, "threads=3", "runtime=onnxruntime"]
    report = infermeter.run(module, inputs=torch.ones(4, 8), batch=4, vs=changes, **QUICK)
    assert [(r.case["dtype"], r.case["threads"], r.case["runtime"]) for r in report.results] == [
        ("float32", threads, "torch"),
        ("bfloat16", threads, "torch"),
        ("float32", 3, "torch"),
        ("float32", threads, "onnxruntime"),
    ]
    assert {each.outputs for each in report.comparisons} == {"match"}
    assert (module.training, module[0].weight.dtype, torch.get_num_threads()) == (True, torch.float32, threads)
    assert torch.is_grad_enabled()


def test_a_live_failure_is_a_row_and_a_wrong_answer_is_flagged():
    report = infermeter.run(lambda x: x + 1, inputs=(1,), vs=[lambda x: x / 0, lambda x: x + 2], **QUICK)
    assert "ZeroDivisionError" in report.results[1].error.message
    assert [each.outputs for each in report.comparisons] == ["differ"] * 2


@pytest.mark.parametrize(
    ("model", "options", "said"),
    [
        (42, {}, "cannot be measured"),
        (len, {"python": "python3"}, "live object"),
        (len, {"batch": [1, 2]}, "one number"),
        (len, {"vs": "model=f.py:nap"}, "cannot be compared"),
        ("f.py:nap", {"vs": len}, "live model"),
        ("f.py:nap", {"iteration": 3}, "Did you mean iterations"),
    ],
)
def test_bad_usage_raises(model, options, said):
    with pytest.raises(infermeter.UsageError, match=said):
        infermeter.run(model, **options)


def test_a_side_that_overwrites_shared_inputs_is_never_a_match():
    x = torch.linspace(-1, 1, 1000)
    report = infermeter.run(torch.relu, inputs=(x,), vs=torch.abs_, **QUICK)
    assert report.comparisons[0].outputs == "unchecked"
    assert "inputs_changed" in {finding.code for finding in report.results[1].findings}
    x = torch.linspace(-1, 1, 1000)
    assert infermeter.run(torch.relu, inputs=x, vs=(torch.abs_, x.clone()), **QUICK).comparisons[0].outputs == "differ"


def test_a_list_of_files_is_refused_with_the_remedy():
    with pytest.raises(infermeter.UsageError, match="an argument of its own"):
        infermeter.load(["a.jsonl", "b.jsonl"])
