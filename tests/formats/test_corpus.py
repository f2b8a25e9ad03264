"""Real files of the other tools, where a folder of them lies beside the project."""

import json
from pathlib import Path

import pytest

import infermeter
from infermeter.formats.config import ConfigRequest, optimum_keys, plan_config

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
pytestmark = [
    pytest.mark.skipif(not SAMPLES.is_dir(), reason="no corpus"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

# The count of results, a metric of the first that has it, its figure, and the format that writes the file again.
EXPECTED = {
    "deeppool/inception-a100-v2.txt": (756, "latency.value", 0.07476, "deeppool"),
    "deeppool/resnet-a100.txt": (304, "latency.value", 0.051177, "deeppool"),
    "deeppool/vgg-a100-fw-bw.prof": (342, "backward_latency.value", 6e-6, "deeppool"),
    "deeppool/vit-a100-padded.txt": (128, "latency.value", 0.11921, "deeppool"),
    "deeppool/wrn-a100-one-number.txt": (400, "latency.value", 0.104005, "deeppool"),
    "google-benchmark/fib-2019.json": (2, "latency.value", 214.9898011e-9, None),
    "google-benchmark/repetitions-fixture.json": (4, "latency.value", 1e-8, None),
    "llama-bench/deepseek-ubatch.jsonl": (4, "prefill_throughput.value", 119.063409, None),
    "llama-bench/glm-depth-rocm.md": (2, "prefill_throughput.value", 91.33, None),
    "llama-bench/step35-rocm.json": (12, "prefill_throughput.value", 306.036165, None),
    "openxla/t5-large-jax-gpu.json": (7, "latency.value", 0.020647069963, "openxla"),
    "operator-benchmark/add-readme-excerpt.txt": (3, "latency.value", 6.651e-6, "operator-benchmark"),
    "operator-benchmark/ci-baseline-6-columns-head.csv": (15, "latency.value", 2.459e-6, "operator-benchmark-csv"),
    "operator-benchmark/ci-baseline-7-columns-head.csv": (19, "latency.value", 4.24424e-6, "operator-benchmark-csv"),
    "operator-benchmark/fake-quantize-after.txt": (4, "latency.value", 934.408e-6, None),
    "optimum-benchmark/bge-base-cpu-report-only.json": (1, "throughput.value", 5.648934083, "optimum-benchmark"),
    "optimum-benchmark/gpt2-generation-cpu-0.6.json": (1, "decode_step.count", 70, "optimum-benchmark"),
    "optimum-benchmark/legacy-flattened-mistral.csv": (20, "prefill.value", 0.233, "optimum-benchmark-csv"),
    "optimum-benchmark/legacy-inference-results.csv": (1, "output_throughput.value", 33.2, "optimum-benchmark-csv"),
    "optimum-benchmark/legacy-training-results.csv": (1, "throughput.value", 3.361714815, "optimum-benchmark-csv"),
    "optimum-benchmark/llama-generation-cuda.json": (1, "decode_step.count", 630, "optimum-benchmark"),
    "optimum-benchmark/roberta-base-a10g.json": (1, "latency.mean", 0.00667301544, "optimum-benchmark"),
    "ort-e2e/genai-0.15-records.json": (1, "prefill.value", 512 * 1.5287383e-3, None),
    "ort-e2e/genai-transposed.csv": (1, "decode_step.value", 0.14219924563, None),
    "ort-e2e/llama2-a100-tables.md": (126, "prefill.value", 0.011967659, None),
    "pytest-benchmark/fib-with-data.json": (2, "latency.mean", 2.408868133e-5, None),
    "pytest-benchmark/saved-2015.json": (1, "latency.mean", 2.622408132e-7, None),
    "vllm/latency-llama8b.json": (1, "latency.mean", 7.1091228867, None),
    "vllm/serve-appended-lines.json": (12, "ttft.mean", 0.045037437366, None),
    "vllm/serve-qwen-vl.json": (1, "ttft.mean", 3.41807626, None),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_a_real_file_gives_its_known_values_and_is_written_back_whole(name):
    count, figure, expected, format = EXPECTED[name]
    report, (metric, _, statistic) = infermeter.load(SAMPLES / name), figure.partition(".")
    first = next(each.metrics[metric] for each in report.results if metric in each.metrics)
    assert (len(report.results), report.findings) == (count, [])
    assert getattr(first, statistic) == pytest.approx(expected, rel=1e-6)
    assert report.render()
    if format:
        content = json.loads if name.endswith(".json") else lambda text: text.replace(", AMD", ",AMD").split()
        assert content(report.render(format)) == content((SAMPLES / name).read_text())


@pytest.mark.parametrize(
    ("name", "count", "expected"),
    [
        ("cpu_onnxruntime_static_quant_vit.yaml", 1, {"runtime": "onnxruntime", "quantize": "static-int8", "batch": 2}),
        ("cuda_pytorch_bert.yaml", 1, {"device": "cuda", "seq": 128, "random_weights": True}),
        (
            "cuda_pytorch_llama.yaml",
            1,
            {"workload": "generate", "prompt_tokens": 64, "new_tokens": 32, "dtype": "float16"},
        ),
        ("legacy/pytorch_bert.yaml", 1, {"model": "bert-base-uncased", "device": "cuda"}),
        ("sweep/cpu_inference_onnxruntime_text_decoders.yaml", 4, {"runtime": "onnxruntime", "new_tokens": 16}),
        ("../optimum-benchmark/roberta-base-a10g.json", 1, {"task": "text-classification", "seq": 2, "seed": 42}),
        ("../optimum-benchmark/gpt2-generation-cpu-0.6.json", 1, {"workload": "generate", "new_tokens": 8}),
    ],
)
def test_a_real_config_is_taken_unchanged(name, count, expected):
    plan = plan_config(ConfigRequest(SAMPLES / "optimum-benchmark-config" / name))
    assert len(plan.groups) == count
    assert expected.items() <= plan.groups[0].cases[0].given().items()


def test_every_key_of_a_real_config_has_a_row_in_the_table():
    config = json.loads((SAMPLES / "optimum-benchmark" / "roberta-base-a10g.json").read_text())["config"]
    keys = {f"{group}.{key}" for group in ("backend", "scenario", "launcher") for key in config[group]}
    assert keys - optimum_keys.KEYS.keys() == set()
