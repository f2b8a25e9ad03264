"""What each tool's fields really mean, and that writing them back loses nothing."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import records
import torch
from foreign import FILES, LINEAR, openxla, operator_log, optimum, parsed, target, xla_entry
from hypothesis import given
from hypothesis import strategies as st

import infermeter
from infermeter.core.spec.record import Block, Metric

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def report(text):
    record = parsed(text)
    return infermeter.Report(record.runs, record.results, record.comparisons, record.findings)


def values(result):
    return {name: metric.value for name, metric in result.metrics.items()}


def codes(result):
    return {finding.code for finding in result.findings}


def content(text):
    return json.loads(text) if text.lstrip()[0] in "[{" else text.split()


@pytest.mark.parametrize("format", FILES)
def test_a_file_comes_back_whole_also_by_way_of_our_own_record(format):
    first = report(FILES[format])
    assert not first.findings
    for each in (first, report(first.render("jsonl")), report(first.render("json"))):
        assert content(each.render(format)) == content(FILES[format])


def test_optimum_benchmarks_units_and_false_zero():
    (result,) = parsed(FILES["optimum-benchmark"]).results
    assert (result.case["batch"], result.case["seq"], result.case["runtime"]) == (4, 32, "torch")
    assert values(result) == {
        "latency": 0.015,
        "peak_memory": 12_500_000,
        "process_device_memory": None,
        "energy": pytest.approx(3.6),
    }
    assert codes(result) == {"false_zero"}


def test_duplicated_tokens_are_repaired_and_inflated_rates_put_right():
    calls, seen, stamps = [[0.011, 0.012], [0.021, 0.022], [0.031, 0.032]], [], []
    for steps in calls:  # the tool's list grows, with the gap between two calls in it, and is added whole each time
        stamps += [0.9] * bool(stamps) + steps
        seen += stamps
    rate = {"unit": "samples/s", "value": 4 * 2 / 1.0}
    targets = {
        "generate": target([1.0] * 3, throughput=rate),
        "prefill": target([0.9] * 3),
        "first_generate": target([2.0]),
    }
    (result,) = parsed(optimum({**targets, "decode": target(list(map(sum, calls))), "per_token": target(seen)})).results
    step = result.metrics["decode_step"]
    assert (step.count, step.min, step.max) == (6, 0.011, 0.032)
    assert (values(result)["throughput"], values(result)["first_call"]) == (4.0, None)
    assert codes(result) == {"duplicated_samples", "inflated_throughput"}
    training = {"train": target([0.5] * 10, throughput={"unit": "samples/s", "value": 80.0})}
    (result,) = parsed(optimum(training)).results
    assert (values(result)["throughput"], result.case["direction"]) == (8.0, "both")


def test_statistics_that_their_samples_contradict_are_not_used():
    wrong = target([0.01, 0.02, 0.03])
    wrong["latency"]["mean"] = 0.5
    (result,) = parsed(optimum({"forward": wrong})).results
    assert (result.metrics["latency"].mean, codes(result)) == (pytest.approx(0.02), {"disagrees"})


def test_a_traceback_is_a_failure_and_a_list_cell_is_never_evaluated(tmp_path):
    (result,) = parsed(optimum({"traceback": "Traceback\nRuntimeError: CUDA out of memory"})).results
    assert result.error.kind == "out_of_memory"
    attack = f"[__import__('pathlib').Path('{tmp_path}/ran').touch()]"
    assert parsed(FILES["optimum-benchmark-csv"].replace("[0.25, 0.75]", attack)).results[0].samples == []
    assert not (tmp_path / "ran").exists()


def test_openxlas_compile_time_is_a_first_call_and_its_empty_object_a_failure():
    record = report(FILES["openxla"])
    first, *_, failed = record.results
    assert (values(first)["first_call"], values(first)["compile"], failed.error.kind) == (7.5, None, "unknown")
    assert record.to_dict()["scaling"][0]["predicted"] == [{"batch": 3, "latency": pytest.approx(0.006)}]
    entry = xla_entry(1, 1.0)
    entry["metrics"] = {
        "framework-level": {"mean_latency_ms": "3.5", "median_latency_ms": "n/a"},
        "compiler_level": {"error": "timeout"},
    }
    both = report(openxla(entry))
    assert (values(both.results[0])["latency"], both.results[1].error.kind) == (0.0035, "timeout")
    assert json.loads(both.render("openxla"))["benchmarks"] == [entry]


def test_openxla_is_appended_to_in_the_layout_of_the_file(tmp_path):
    ours, path = records.report(records.result(0.01, batch=2, runtime="jax", dtype="float32")), tmp_path / "x.json"
    ours.save(path, "openxla-new")
    ours.save(path, "openxla")
    assert [each["definition"]["data_type"] for each in json.loads(path.read_text())["benchmarks"]] == ["fp32"] * 2
    assert len(infermeter.load(path).runs) == 2
    path.write_text(path.read_text()[:-20])
    with pytest.raises(OSError, match="damaged"):
        ours.save(path, "openxla")


def test_deeppools_rows_are_told_apart_by_position_and_include_backward():
    whole, *rows = parsed(FILES["deeppool"]).results
    assert [row.case["layer"] for row in rows] == ["prep#1", "linear#1", "linear#2"]
    assert (whole.case["direction"], values(whole)["latency"]) == ("both", 0.002)
    assert [codes(row) for row in rows] == [{"percentile_order"}, set(), set()]
    assert values(parsed(FILES["deeppool-d"]).results[1])["backward_latency"] == pytest.approx(0.0003)
    assert "disagrees" in codes(parsed(FILES["deeppool"].replace("2.000", "3.000")).results[0])


@pytest.mark.slow
def test_our_layers_get_deeppools_own_keys_and_say_when_they_lack_backward(folder):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 2, 3, padding=1), nn.ReLU(True), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 4), nn.GELU()
    )
    options = {"inputs": torch.ones(2, 3, 4, 4), "batch": 2, "iterations": 5, "warmup": 1}
    text = infermeter.layers(model, **options).render("deeppool", rename="GELU=act")
    assert [line.split()[0] for line in text.splitlines() if len(line.split()) == 5] == [
        "#config",
        'conv2d{"in_channels":3,"kernel_size":3,"out_channels":2,"padding":1,"stride":1}[2][3,4,4]',
        'ReLU2d{"inplace":true,"kernel_size":1,"padding":0,"stride":1}[2][2,4,4]',
        'maxPool2d{"kernel_size":2,"padding":0,"stride":2}[2][2,4,4]',
        'flatten{"kernel_size":1}[2][2,2,2]',
        f"{LINEAR}[2][8]",
        'act{"approximate":"none"}[2][4]',
    ]
    assert parsed(text).results[0].case["direction"] == "forward"
    infermeter.layers(model, output="out.prof", **options)
    whole, convolution, *_ = infermeter.load("out.prof").results
    assert whole.case["direction"] == "both"
    assert values(convolution)["backward_latency"] > 0


def test_the_ort_first_token_is_no_time_to_first_token():
    first = parsed(FILES["ort-e2e"]).results[0]
    assert (values(first)["first_decode_step"], values(first)["ttft"]) == (0.0125, pytest.approx(0.0405))
    assert (values(first)["decode_throughput"], values(first)["total_throughput"]) == (100, 192)
    table = (
        "## Net 7B FP16 CUDA (1 card)\n\n| Engine | Batch Size | Prompt Length | Prompt Latency (ms) | "
        "First 8 Tokens Generated Avg Latency (ms) |\n|-|-|-|-|-|\n| pytorch-compile | 1 | 16 | 4 | 2 |\n"
        "| onnxruntime | 64 | 16 | OOM | OOM |\n"
    )
    ok, failed = parsed(table).results
    assert (ok.case["model"], ok.case["runtime"], values(ok)["ttft"]) == ("Net 7B", "torch-compile", None)
    assert failed.error.kind == "out_of_memory"


@pytest.mark.parametrize(
    "text",
    [
        "Batch Size,1.0\nPrompt Length,16.0\nPrompt Processing Latency (ms),2.5\nToken Generation Latency (ms),7.25\n",
        "Batch Size,Prompt Length,Prompt Processing Latency (ms),Token Generation Latency (ms)\n1,16,2.5,7.25\n",
        "config.batch_size,config.prompt_length,metrics.prompt_processing_latency_ms,metrics.token_generation_latency_ms\n"
        "1,16,2.5,7.25\n",
        '[{"config": {"batch_size": 1.0, "prompt_length": 16.0},'
        ' "metrics": {"prompt_processing_latency_ms": 2.5, "token_generation_latency_ms": 7.25}}]',
    ],
)
def test_genais_prompt_latency_is_for_one_token(text):
    (result,) = parsed(text).results
    assert (values(result)["prefill"], values(result)["decode_step"]) == pytest.approx((0.04, 0.00725))


def test_an_operator_log_has_runs_directions_and_failures():
    log = operator_log(1.0).replace(
        "Forward Execution Time (us) : 1.000",
        "Run: 0, Backward Execution Time (us) : 2.000\nRun: 1, Backward Execution Time (us) : 4.000",
    )
    log += (
        "# Benchmarking PyTorch: add\n# Name: add_cuda\nTraceback (most recent call last):\nRuntimeError: no device\n"
    )
    timed, failed = parsed(log).results
    assert (timed.case["params"], timed.case["direction"]) == ({"M": 1, "shape": [2, 3]}, "backward")
    assert (values(timed)["latency"], failed.error.message) == (pytest.approx(3e-6), "RuntimeError: no device")
    observed = 'PyTorchObserver {"type": "add_M1", "metric": "latency", "unit": "ms", "value": "0.25"}\n'
    assert values(parsed(observed).results[0])["latency"] == pytest.approx(0.00025)
    records_of_a_case = [
        {
            "benchmark": {"mode": "inference", "extra_info": {"input_config": "M: 1"}},
            "model": {"name": "add_M1", "type": "micro-benchmark"},
            "metric": {"name": name, "unit": unit, "benchmark_values": [2]},
        }
        for name, unit in (("latency", "us"), ("peak memory", "KB"))
    ]
    (result,) = parsed(json.dumps(records_of_a_case)).results
    assert values(result) == {"latency": 2e-6, "peak_device_memory": 2048}


def test_the_formats_that_are_only_read():
    test = {"model_type": "m", "n_prompt": 0, "n_gen": 4, "avg_ts": 2.0, "stddev_ns": 9e9, "samples_ns": [1.9e9, 2.1e9]}
    (llama,) = parsed(json.dumps([test])).results
    assert (values(llama)["decode_step"], codes(llama)) == (pytest.approx(0.5), {"disagrees"})
    for text in (
        "| model | test | t/s |\n|-|-|-|\n| m | pp 8 @ d2 | 4.00 ± 0.10 |\n",
        'n_prompt,n_gen,avg_ts\n"8","0","4.0"\n',
    ):
        assert values(parsed(text).results[0])["prefill"] == 2
    serving = {
        "num_prompts": 4,
        "completed": 3,
        "duration": 1,
        "request_rate": "inf",
        "median_ttft_ms": 20,
        "mean_tpot_ms": 5,
    }
    served, dead = parsed(json.dumps(serving) + "\n" + json.dumps({**serving, "completed": 0})).results
    assert (values(served)["ttft"], values(served)["failed_requests"], dead.status) == (0.02, 1, "failed")
    rows = [{"name": "a", "real_time": time, "time_unit": "us"} for time in (1, 3)]
    rows += [{"name": "a_mean", "real_time": 2, "time_unit": "us"}, {"name": "b", "error_occurred": True}]
    repeated, broken = parsed(json.dumps({"context": {}, "benchmarks": rows})).results
    assert (repeated.metrics["latency"].count, values(repeated)["latency"], broken.status) == (
        2,
        pytest.approx(2e-6),
        "failed",
    )
    entry = {"name": "t", "stats": {"median": 0.5, "rounds": 9, "data": [0.1]}}
    (short,) = parsed(json.dumps({"machine_info": {}, "benchmarks": [entry]})).results
    assert (values(short)["latency"], codes(short)) == (0.5, {"samples_missing"})


def test_compare_works_across_formats_and_declines_what_differs_in_kind():
    theirs = report(FILES["openxla"])
    ours = records.report(records.result(0.01, model="acme/Net", batch=1, seq=64, device="cuda:0", threads=2))
    compared = infermeter.compare(theirs, ours)
    assert [(each.ratio, each.verdict) for each in compared.comparisons] == [(pytest.approx(4), "slower")]
    assert "unrecorded" in codes(compared)
    log = infermeter.compare(report(FILES["operator-benchmark-csv"]), report(operator_log(25.0)))
    assert [(each.ratio, each.verdict) for each in log.comparisons] == [(2, "inconclusive")]
    for other in ("deeppool", "ort-e2e", "operator-benchmark"):
        with pytest.raises(infermeter.UsageError, match="differ in kind"):
            infermeter.compare(report(FILES[other]), ours)


def test_what_a_format_cannot_hold_is_told_and_never_invented():
    mixed = records.report(records.result(0.01, name="fine"), records.result(None, name="broken", batch=2))
    with pytest.warns(UserWarning, match="broken is left out"):
        assert json.loads(mixed.render("bencher")) == {
            "fine": {"latency": pytest.approx({"value": 1e7, "lower_value": 9.9e6, "upper_value": 1.01e7})}
        }
    (entry,) = json.loads(mixed.render("github-action-benchmark"))
    assert (entry["name"], entry["unit"], entry["value"]) == ("fine latency", "ms", 10)
    for format in ("deeppool", "ort-e2e", "operator-benchmark"):
        with pytest.raises(infermeter.UsageError):
            records.report(records.result(0.01)).render(format)
    written = json.loads(report(openxla(xla_entry(1, 2.5))).render("optimum-benchmark"))["report"]["forward"]["latency"]
    assert (written["values"], written["p99"], written["p50"]) == ([], None, 0.0025)


def sampled(seconds, **case):
    ordered = sorted(seconds)
    middle = (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
    latency = Metric(middle, "s", statistic="median", mean=sum(seconds) / len(seconds), count=len(seconds))
    return replace(records.result(**case), metrics={"latency": latency}, samples=[Block("timed", 1, 0, seconds)])


TIMES = st.lists(st.floats(1e-6, 1e3), min_size=1, max_size=9)
FORMS = ["optimum-benchmark", "optimum-benchmark-flat", "optimum-benchmark-csv", "openxla", "openxla-new"]


@given(TIMES, st.integers(1, 4096), st.text(min_size=1), st.sampled_from(FORMS))
def test_our_results_survive_the_model_formats(seconds, batch, name, format):
    ours = sampled(seconds, name=name, batch=batch, seq=8, runtime="torch", dtype="float16", device="cuda")
    (back,) = parsed(records.report(ours).render(format)).results
    assert values(back)["latency"] == pytest.approx(values(ours)["latency"])
    assert all(back.case[key] == ours.case[key] for key in ("batch", "seq", "runtime", "dtype", "device"))


SIZES = st.one_of(st.integers(-9, 999), st.booleans(), st.lists(st.integers(0, 99), min_size=1, max_size=3))


@given(
    TIMES,
    st.dictionaries(st.sampled_from("MNK"), SIZES),
    st.sampled_from(["forward", "backward"]),
    st.sampled_from(["", "-json"]),
)
def test_our_operators_survive_operator_benchmarks_formats(seconds, params, direction, form):
    case = {"operator": "scale", "params": params, "device": "cpu", "direction": direction}
    ours = replace(sampled(seconds), kind="operator", case=case)
    (back,) = parsed(records.report(ours).render(f"operator-benchmark{form}")).results
    assert values(back)["latency"] == pytest.approx(values(ours)["latency"], abs=1e-9)
    assert (back.case["params"], back.case["direction"]) == (params, direction)


@pytest.mark.skipif(
    not (PEER := Path(os.environ.get("OPTIMUM_BENCHMARK_PYTHON", "absent"))).is_file(), reason="no peer"
)
@pytest.mark.slow
def test_optimum_benchmarks_own_loader_opens_what_we_write(cli, folder):
    (folder / "out").mkdir()
    cli("run f.py:nap --set ms=1,2 --iterations 5 --watts 10 --format optimum-benchmark -o out")
    generation = {name: target([0.5, 0.7]) for name in ("generate", "prefill", "decode", "per_token")}
    (read,) = parsed(optimum(generation, generate_kwargs={"max_new_tokens": 4})).results
    records.report(replace(read, source=None)).save("generation.json", "optimum-benchmark")
    files = [*map(str, folder.glob("out/*/benchmark.json")), "generation.json"]
    script = (
        "import sys; from optimum_benchmark import Benchmark\n"
        "for each in map(Benchmark.from_json, sys.argv[1:]):\n"
        "    print((getattr(each.report, 'forward', None) or each.report.generate).latency.count)"
    )
    done = subprocess.run([PEER, "-c", script, *files], capture_output=True, text=True)
    assert done.stdout.split() == ["5", "5", "2"], done.stderr


@pytest.mark.parametrize("format", ["openxla", "openxla-new", "optimum-benchmark", "optimum-benchmark-csv"])
def test_the_cases_of_any_sweep_stay_apart(format):
    def written(first):
        cases = [records.result(s, name=f"m k={k}", params={"k": k}, batch=1) for k, s in ((1, first), (2, 0.02))]
        for each in cases:
            each.metrics["latency"] = replace(each.metrics["latency"], statistic="median")
        return report(records.report(*cases).render(format))

    found = infermeter.compare(written(0.01), written(0.03), ignore=None)
    ratios = [each.ratio for each in found.comparisons if each.metric == "latency"]
    assert ratios == pytest.approx([3, 1], rel=0.01)
    assert len({each.name for each in written(0.01).results}) == 2


def test_a_failed_row_of_a_table_fails_no_other():
    text = records.report(records.result(batch=1), records.result(None, batch=2)).render("optimum-benchmark-csv")
    assert [each.status for each in report(text).results] == ["ok", "failed"]


def test_a_throughput_without_a_latency_is_written():
    first = report("training.runtime(s),training.throughput(samples/s)\n12.5,3.5\n")
    assert values(report(first.render("optimum-benchmark")).results[0])["throughput"] == 3.5
