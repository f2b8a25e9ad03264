"""No row of a foreign file is lost or merged in silence."""

import itertools
import json

import pytest
from foreign import FILES, LINEAR, LLAMA_HEADER, SERVING, llama_row, openxla, optimum, parsed, target, xla_entry
from records import report, result

import infermeter

LOG = "load_tensors: offloaded 33/33 layers to GPU\n"
LLAMA_JSON = {"build_commit": "1a2b", "model_type": "acme 8B", "n_prompt": 512, "n_gen": 0, "avg_ts": 200.0}
OPERATORS = "Benchmarking Framework,Benchmarking Module Name,Case Name,tag,run_backward,Execution Time\n"
GENAI = "Batch Size,Prompt Length,Max Length,Token Generation Latency (ms)\n"
LEGACY = "experiment_name,backend.name,model,benchmark.input_shapes.batch_size,forward.latency(s)"
SERVED = {"model_id": "m", "num_prompts": 4, "completed": 4, "duration": 1, "mean_ttft_ms": 20}


def values(record, name):
    return [each.metrics[name].value for each in record.results]


def lines(*entries):
    return "".join(json.dumps(each) + "\n" for each in entries)


def gist(results):
    return [(each.status, each.case, {name: m.value for name, m in each.metrics.items()}) for each in results]


@pytest.mark.parametrize(
    "between",
    [
        LOG,
        "\nSome words on the next model.\n\n",
        "100%|#####| 32/32 [02:30<00:00]\nllama_context: batch size = 512, avg_ts follows\n",
        "| --- | --- | --- | --- | --- | --- | --- |\n",
        "..........",
        '{"level": "info"}\n',
        SERVING,
    ],
    ids=range(7),
)
def test_a_table_goes_on_past_whatever_is_printed_between_its_rows(between):
    record = parsed(LLAMA_HEADER + between + llama_row("1B", 900) + between + llama_row("8B", 200))
    rates = [each.metrics["prefill_throughput"].value for each in record.results if "prefill" in each.metrics]
    assert rates == [900, 200]


def test_another_table_ends_it():
    record = parsed(LLAMA_HEADER + llama_row("1B", 900) + "\n| card | price |\n|-|-|\n| A | 100 |\n")
    assert (values(record, "prefill_throughput"), record.findings) == ([900], [])


def test_a_heading_between_rows_names_those_below_it():
    header = "| Batch Size | Prompt Length | Average Latency of First 8 Tokens Generated (ms) |\n|-|-|-|\n"
    record = parsed(f"## A FP16 CUDA\n{header}| 1 | 16 | 2 |\n## B FP16 CUDA\n| 1 | 16 | 4 |\n")
    assert [each.case["model"] for each in record.results] == ["A", "B"]


MIXED = {
    **{name: FILES[name] for name in ("optimum-benchmark", "optimum-benchmark-csv", "openxla", "deeppool", "ort-e2e")},
    **{name: FILES[name] for name in ("operator-benchmark", "operator-benchmark-csv")},
    "llama-table": LLAMA_HEADER + llama_row("1B", 900),
    "llama-json": lines(LLAMA_JSON),
    "vllm-console": SERVING,
    "genai-transposed": "Batch Size,2.0\nPrompt Length,32.0\nToken Generation Latency (ms),50.0\n",
    "ours": report(result(0.5)).render("jsonl"),
}


@pytest.mark.parametrize(("first", "second"), [*itertools.permutations(MIXED, 2)])
def test_two_formats_in_one_file_are_both_read_in_their_order(first, second):
    alone = [*parsed(MIXED[first]).results, *parsed(MIXED[second]).results]
    together = parsed(MIXED[first] + MIXED[second])
    assert [each[::2] for each in gist(together.results)] == [each[::2] for each in gist(alone)]
    assert together.findings == []


def test_json_after_a_logs_prefix_is_read():
    record = parsed(f'INFO config: {{"seed": 1}}\n[rank 0] result: {lines(LLAMA_JSON)}')
    assert (values(record, "prefill_throughput"), record.findings) == ([200], [])


@pytest.mark.parametrize(
    "stray",
    [
        llama_row("8B", 200),
        "Mean TTFT (ms):   12.00\n",
        f"[INFO] {LINEAR}[2][8] 0.500\n",
        'saved {"n_prompt": 512, "avg_ts": 2\n',
        '{"latency": 3}\n',
        "  Time (mean ± σ):     521.9 ms ±  77.6 ms\n",  # noqa: RUF001
    ],
    ids=range(6),
)
def test_a_line_that_looks_like_a_result_and_is_not_read_is_named(stray):
    record = parsed(lines(LLAMA_JSON) + stray)
    assert len(record.results) == 1
    assert [each.message[:13] for each in record.findings] == ["file, line 2:"]


@pytest.mark.parametrize(
    "row", ["Total,,,,,10.0", "Average,,,,,5.0", ",Sum:,,,,10.0", "Gesamt,,,,,10.0", "a log, b, c"]
)
def test_a_row_that_is_no_case_is_left_out_and_told(row):
    record = parsed(f"{OPERATORS}PyTorch,add,add_M1_cpu,short,False,4.0\nPyTorch,sum,sum,short,False,6.0\n{row}\n")
    assert values(record, "latency") == pytest.approx([4e-6, 6e-6])
    assert "line 4" in record.findings[0].message


def test_a_comment_above_a_csv_is_no_model_and_a_row_of_units_no_case():
    header, *rows = FILES["ort-e2e"].splitlines(keepends=True)
    text = "".join(["# Source: me\n", header, "-,-," + "ms,tps," * 5 + "s,tps\n", *rows])
    assert gist(parsed(text).results) == gist(parsed(FILES["ort-e2e"]).results)


def test_a_setting_that_only_follows_from_the_case_is_not_added_to_it():
    packed = with_backend(quantization_scheme="bnb", quantization_config={"load_in_4bit": True})
    assert [each.case["params"] for each in parsed(lines(with_backend(), packed)).results] == [{}, {}]


def test_a_summary_row_is_left_out_of_any_table():
    for text in (FILES["ort-e2e"] + "Mean," + "2.0," * 12 + "2.0\n", f"{LEGACY}\na,pytorch,m,1,0.5\nTotal,,,,0.5\n"):
        assert len(parsed(text).results) == text.count("\n") - 2


def test_a_log_gives_forward_and_backward_under_one_name_a_result_each():
    log = "# Name: add_cpu\nRun: 0, Forward Execution Time (us) : 1.000\nRun: 0, Backward Execution Time (us) : 9.000\n"
    assert values(parsed(log), "latency") == pytest.approx([1e-6, 9e-6])


def with_backend(**more):
    document = json.loads(optimum({"forward": target([0.1, 0.2])}))
    document["config"]["backend"].update(more)
    return document


def with_definition(**more):
    entry = xla_entry(1, 2.0)
    return {**entry, "definition": {**entry["definition"], **more}}


def google(*rows):
    return json.dumps({"context": {}, "benchmarks": [{"name": "a", "real_time": 1, **row} for row in rows]})


TABLE = "| Batch Size | Prompt Length | Average Latency of First 8 Tokens Generated (ms) |\n|-|-|-|\n| 1 | 16 | 2 |\n"
OPERATOR = {"test_name": "add_M1", "input_config": "M: 1", "latency": 2}
# Two results that differ in one field, and its two values.
VARIED = {
    "llama size": (
        LLAMA_HEADER + llama_row("?B", 900, size=12) + llama_row("?B", 300, size=60),
        ["12.00 GiB", "60.00 GiB"],
    ),
    "llama file": (lines(*({**LLAMA_JSON, "model_filename": f"/m/{n}.gguf"} for n in "ab")), ["a.gguf", "b.gguf"]),
    "llama card": (lines(*({**LLAMA_JSON, "gpu_info": card} for card in ("L4", "T4"))), ["L4", "T4"]),
    "llama build": (lines(*({**LLAMA_JSON, "build_commit": each} for each in ("aa1", "bb2"))), ["aa1", "bb2"]),
    "optimum setting": (lines(*(with_backend(torch_compile_config={"mode": m}) for m in ("m1", "m2"))), ["m1", "m2"]),
    "optimum switch": (lines(with_backend(allow_tf32=False), with_backend(allow_tf32=True)), ["false", "true"]),
    "optimum version": (lines(with_backend(version="2.1"), with_backend(version="2.2")), ["2.1", "2.2"]),
    "optimum name": (f"{LEGACY}\nplain,pytorch,m,1,0.5\ntuned,pytorch,m,1,0.4\n", ["plain", "tuned"]),
    "optimum package": (
        f"{LEGACY},environment.optimum_version\na,pytorch,m,1,0.5,1.13.2\na,pytorch,m,1,0.4,1.14.0\n",
        ["1.13.2", "1.14.0"],
    ),
    "optimum index": (",forward.latency(s),forward.throughput(samples/s)\nq4,0.5,2\nq8,0.25,4\n", ["q4", "q8"]),
    "openxla device": (openxla(*(with_definition(device=f"c2-standard-{n}") for n in (16, 60))), ["-16", "-60"]),
    "openxla framework": (
        openxla(*(with_definition(compiler="iree", framework=each) for each in ("TF_V2", "PYTORCH"))),
        ["TF_V2", "PYTORCH"],
    ),
    "ort heading": (f"## A FP16 CUDA (1 L4)\n{TABLE}## A FP16 CUDA (4 L4)\n{TABLE}", ["1 L4", "4 L4"]),
    "ort column": (
        "GPU,Batch Size,Prompt Length,Average Latency of First 8 Tokens Generated (ms)\nL4,1,16,2\nT4,1,16,3\n",
        ["L4", "T4"],
    ),
    "genai length": (f"{GENAI}1,16,256,7.5\n1,16,4096,9.5\n", ["256", "4096"]),
    "operator framework": (
        f"{OPERATORS}PyTorch,add,add_M1,short,False,4.0\nCaffe2,add,add_M1,short,False,6.0\n",
        ["PyTorch", "Caffe2"],
    ),
    "operator key": (lines({**OPERATOR, "arch": "L4"}, {**OPERATOR, "arch": "T4"}), ["L4", "T4"]),
    "vllm backend": (lines({**SERVED, "backend": "tgi"}, {**SERVED, "backend": "vllm"}), ["tgi", "vllm"]),
    "vllm burstiness": (lines({**SERVED, "burstiness": 0.5}, {**SERVED, "burstiness": 2.5}), ["0.5", "2.5"]),
    "vllm number": (lines({**SERVED, "max_num_seqs": 64}, {**SERVED, "max_num_seqs": 256}), ["64", "256"]),
    "vllm arguments": (
        "".join(f"Namespace(model='m', dataset_name='{each}', seed=0)\n{SERVING}" for each in ("random", "sonnet")),
        ["random", "sonnet"],
    ),
    "google label": (google({"label": "avx2"}, {"label": "sse"}), ["avx2", "sse"]),
    "google threads": (google({"threads": 16}, {"threads": 32}), ["16", "32"]),
    "pytest group": (
        json.dumps({"benchmarks": [{"name": "t", "group": each, "stats": {"mean": 1}} for each in ("g1", "g2")]}),
        ["g1", "g2"],
    ),
    "deeppool input": ("".join(f"prep{{}}[2][3,{n},{n}] 1.250\nSUM(avg) 1.250\n" for n in (8, 9)), ["l 1", "l 2"]),
}


@pytest.mark.parametrize("name", VARIED)
def test_a_field_that_a_file_varies_tells_its_cases_apart(name):
    text, expected = VARIED[name]
    cases = [json.dumps(each.case) for each in parsed(text).results if not each.parent]
    assert [[value in case for value in expected] for case in cases] == [[True, False], [False, True]]


def test_two_models_of_one_name_are_never_compared(tmp_path):
    small, large = llama_row("?B", 900, size=12), llama_row("?B", 300, size=60)
    for name, rows in {"both": small + large, "small": small, "large": large}.items():
        (tmp_path / name).write_text(LLAMA_HEADER + rows)
    with pytest.raises(infermeter.UsageError, match="2 different models"):
        infermeter.compare(tmp_path / "both")
    with pytest.raises(infermeter.UsageError, match="no case in common"):
        infermeter.compare(tmp_path / "small", tmp_path / "large")


def test_providers_are_cases_of_one_run_and_a_sweep_among_them_stays_one():
    header = LEGACY.replace("model,", "backend.provider,backend.auto_optimization,model,")
    rows = ["trt,onnxruntime,Trt,,m,8,0.010", "o4,onnxruntime,Cuda,O4,m,8,0.020", "plain,onnxruntime,Cuda,,m,8,0.050"]
    record = parsed("\n".join([header, *rows, "trt16,onnxruntime,Trt,,m,16,0.016\n"]))
    assert (len(record.runs), values(record, "latency")) == (1, [0.01, 0.02, 0.05, 0.016])
    assert [(each.case["provider"], each.case.get("optimization")) for each in record.results[:3]] == [
        ("Trt", None),
        ("Cuda", "O4"),
        ("Cuda", None),
    ]
    assert record.results[3].case == {**record.results[0].case, "batch": 16}


def test_a_setting_that_varies_between_the_files_of_a_folder_tells_them_apart(tmp_path):
    for mode in ("default", "max-autotune"):
        (tmp_path / f"{mode}.json").write_text(json.dumps(with_backend(torch_compile_config={"mode": mode})))
    found = sorted(each.case["params"]["torch_compile_config.mode"] for each in infermeter.load(tmp_path).results)
    assert found == ["default", "max-autotune"]


@pytest.mark.parametrize(
    "text",
    [
        lines(
            {**LLAMA_JSON, "test_time": "2026-01-01T00:00:00Z"},
            {**LLAMA_JSON, "test_time": "2026-01-02T00:00:00Z", "avg_ts": 100.0, "build_commit": "3c4d"},
        ),
        f"{LEGACY},Date\na,pytorch,m,1,0.25,Monday\na,pytorch,m,1,0.5,Friday\n",
        f"# before\n{LEGACY}\nold,pytorch,m,1,0.25\n# after\n{LEGACY}\nnew,pytorch,m,1,0.5\n",
        f"{LLAMA_HEADER}{llama_row('1B', 900)}{LOG}{LLAMA_HEADER}{llama_row('1B', 450)}",
    ],
    ids=range(4),
)
def test_a_case_that_is_measured_again_is_still_compared_with_itself(tmp_path, text):
    (tmp_path / "file").write_text(text)
    assert infermeter.compare(tmp_path / "file").comparisons[0].ratio == pytest.approx(2)


@pytest.mark.parametrize(
    "text",
    [
        LLAMA_HEADER + llama_row("1B", 900).replace("900.00 ± 2.00", "nan ± nan"),
        lines({**LLAMA_JSON, "avg_ts": None, "model_size": 1000}),
        f"{GENAI}1,16,256,\n",
        f"{OPERATORS}PyTorch,add,add_M1,short,False,\n",
        f"{LEGACY}\na,pytorch,m,1,n/a\n",
        TABLE.replace("| 2 |", "| - |"),
        optimum({"forward": {"latency": {"unit": "s", "values": []}}}),
        openxla({**xla_entry(1, 2.0), "metrics": {"framework_level": {"median_latency_ms": None}}}),
        lines({**SERVED, "mean_ttft_ms": None}),
        lines({"avg_latency": None, "latencies": []}),
        google({"real_time": None}),
        json.dumps({"benchmarks": [{"name": "t", "stats": {}}]}),
    ],
    ids=range(12),
)
def test_a_result_without_a_number_is_never_ok(text):
    assert {each.status for each in parsed(text).results} <= {"failed"}


def test_a_layer_too_short_for_the_files_decimals_is_no_failure():
    record = parsed(f"{LINEAR}[2]8 0.500\nrelu{{}}[2]8 0.000\nSUM(avg) 0.500\n")
    assert [each.status for each in record.results] == ["ok", "ok", "skipped"]


def test_a_transposed_table_with_decimal_commas():
    text = (
        "Batch Size;2,0\nPrompt Length;32,0\nPrompt Processing Latency (ms);2,5\nToken Generation Latency (ms);50,0\n"
    )
    (found,) = parsed(text).results
    assert (found.case["batch"], found.case["prompt_tokens"], found.metrics["decode_step"].value) == (2, 32, 0.05)


@pytest.mark.parametrize(
    "config",
    [
        ("", ""),
        (
            "experiment_name,backend.name,task,benchmark.name,benchmark.input_shapes.sequence_length,",
            "base,pytorch,automatic-speech-recognition,inference,16,",
        ),
    ],
)
def test_a_speech_models_generation_is_its_latency_with_or_without_its_config(config):
    header = "forward.latency(s),forward.throughput(samples/s),generate.latency(s),generate.throughput(tokens/s)"
    record = parsed(f"{config[0]}{header}\n{config[1]}0.4,25.0,1.0,100.0\n")
    assert [values(record, name) for name in ("latency", "prefill", "output_throughput")] == [[1.0], [0.4], [100]]
    assert "prompt_tokens" not in record.results[0].case


def test_a_secret_in_a_foreign_file_is_not_kept():
    record = parsed(lines(*(with_backend(model_kwargs={"token": f"MADEUP12345{n}"}) for n in (1, 2))))
    assert len(record.results) == 2
    assert "MADEUP" not in infermeter.Report(record.runs, record.results).render("jsonl")


@pytest.mark.parametrize(
    ("cell", "rate"),
    [("1,234.56 \xb1 2.00", 1234.56), ("1.234,56 \xb1 2,00", 1234.56), ("900,50 +/- 2,00", 900.5), ("1.2k", None)],
)
def test_a_rate_that_a_person_retyped_is_read_whole_or_not_at_all(cell, rate):
    (found,) = parsed(f"| model | test | t/s |\n|-|-|-|\n| m | pp512 | {cell} |\n").results
    assert found.metrics["prefill_throughput"].value == rate if rate else found.status == "failed"


def test_a_rate_that_can_be_read_in_two_ways_is_refused():
    with pytest.raises(infermeter.UsageError, match="decimal comma, or thousands"):
        parsed("| model | test | t/s |\n|-|-|-|\n| m | pp512 | 1,234 \xb1 20 |\n")


def test_the_gpu_and_the_build_that_are_printed_beside_a_table_tell_its_cases_apart():
    def log(card, build):
        device = f"  Device 0: {card}, compute capability 8.6, VMM: yes\n"
        return f"{device}{LLAMA_HEADER}{llama_row('1B', 900)}\nbuild: abc123{build} ({build})\n"

    cases = [each.case for each in parsed(log("RTX 3090", 1) + log("RTX 4090", 2)).results]
    assert [(each["machine"], each["git"]) for each in cases] == [("RTX 3090", "1 abc1231"), ("RTX 4090", "2 abc1232")]
