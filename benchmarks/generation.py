"""Our generation loop beside those of transformers, onnxruntime-genai and llama-bench; and our client against a script.

python benchmarks/generation.py [BENCHMARK...]
"""

import json
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

from side_by_side import HERE, in_turns, main, measured, timed

from infermeter.core.spec.case import Case
from infermeter.sources.program import Program
from infermeter.workloads.generate.worker.loop import generate

sys.path.append(str(HERE.parent / "tests"))
import language_models
from scripted_server import serving

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT, NEW, THREADS = 16, 32, 2
CASE = Case(MODEL, "generate", threads=THREADS, new_tokens=NEW)
FILES = HERE / "results" / "smollm2"


@cache
def snapshot():
    from huggingface_hub import snapshot_download

    return snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"])


def converted(name):
    """`fp32` or `int4` for a genai folder, or `model.gguf`. They are kept between runs."""
    FILES.mkdir(parents=True, exist_ok=True)
    if not (FILES / name).exists() and name.endswith(".gguf"):
        language_models.write_gguf(snapshot(), FILES / name)
    elif not (FILES / name).exists():
        language_models.build_genai(snapshot(), FILES / name, name)
    return FILES / name


def our_decode(decoder):
    marks = generate(decoder, NEW)[1]
    return (marks[-1] - marks[2]) / 1e9


def beside_transformers():
    import torch
    import transformers

    from infermeter.runtimes.torch import decoding as eager

    model = transformers.AutoModelForCausalLM.from_pretrained(snapshot(), dtype="float32")
    prompt = torch.arange(1000, 1000 + PROMPT)[None]
    decoder = eager.start(CASE, Program(model, kwargs={"input_ids": prompt}))

    class Stamps(list):
        def put(self, tokens):
            self.append(time.perf_counter())

        def end(self):
            """A streamer must have it."""

    def theirs():
        stamps = Stamps()
        options = {"attention_mask": torch.ones_like(prompt), "do_sample": False, "eos_token_id": None}
        model.generate(prompt, max_new_tokens=NEW, streamer=stamps, **options)
        return stamps[-1] - stamps[1]  # the first is the prompt's

    with decoder.runner.context():
        yield "Decode time, ours over `model.generate`", in_turns(lambda: our_decode(decoder), theirs, 20)
        step = our_decode(decoder) / (NEW - 1)
    idle = replace(decoder, prefill=lambda greedy: None, pick=lambda logits, greedy: None, step=lambda tokens: None)
    marks = generate(idle, 10**6)[1]
    cost = (marks[-1] - marks[0]) / 1e9 / 10**6
    yield "Our loop with its timestamps and no model, a token", f"{cost * 1e9:.0f} ns, or {cost / step:.4%} of a step"


def beside_genai():
    import numpy
    import onnxruntime_genai as og

    from infermeter.runtimes.onnxruntime import genai_decoding as genai

    prompt = numpy.arange(1000, 1000 + PROMPT, dtype="int32")[None]
    for precision in ("fp32", "int4"):
        folder = converted(precision)
        decoder = genai.load(CASE, genai.convert(CASE, Program(folder), None), {"input_ids": prompt})
        # One session for both, as two would spin on each other's time.
        model = decoder.prefill.__self__._model
        params = og.GeneratorParams(model)
        params.set_search_options(max_length=PROMPT + NEW, min_length=PROMPT + NEW, do_sample=False)

        def theirs(model=model, params=params):
            generator = og.Generator(model, params)
            generator.append_tokens(prompt)
            generator.generate_next_token()
            start = time.perf_counter()
            while not generator.is_done():
                generator.generate_next_token()
            return time.perf_counter() - start

        ours = lambda decoder=decoder: our_decode(decoder)  # noqa: E731
        yield f"Decode time, ours over onnxruntime-genai's loop, {precision}", in_turns(ours, theirs, 40)


def metrics(*words):
    with tempfile.TemporaryDirectory() as folder:
        return measured(folder, "generate", *words)[1]["results"][0]["metrics"]


def against_a_script():
    first, gap = 0.1, 0.02
    with serving(first=first, gap=gap) as url:
        for load in (("--concurrency", 64), ("--rate", 90)):  # a request lasts 0.72 s, so that is 64 at once too
            found = metrics("--url", url, *load, "--new-tokens", NEW, "--time", "15s", "--uncertainty", "0.001%")
            for name, truth in (("ttft", first), ("token_gap", gap)):
                errors = ", ".join(
                    f"{key} {(found[name][key] - truth) * 1e3:+.2f} ms" for key in ("mean", "p50", "p99")
                )
                yield f"Error of `{name}` ({truth * 1e3:g} ms), `{load[0]} {load[1]}`", errors


def beside_llama_bench():
    file, rates = str(converted("model.gguf")), {}

    def ours():
        words = ("--threads", THREADS, "--prompt-tokens", PROMPT, "--new-tokens", NEW, "--iterations", 1)
        rates.setdefault("ours", []).append(metrics(file, *words)["decode_throughput"]["value"])
        return 1 / rates["ours"][-1]

    def theirs():
        words = ("-m", file, "-t", THREADS, "-p", 0, "-n", NEW - 1, "-d", PROMPT, "-r", 2, "-o", "json")
        rates.setdefault("theirs", []).append(
            json.loads(timed("llama-bench", *map(str, words))[1])[0]["samples_ts"][-1]
        )
        return 1 / rates["theirs"][-1]

    yield "Time for a token of a GGUF, ours over `llama-bench`'s", in_turns(ours, theirs, 12)
    yield (
        "Their median rates",
        ", ".join(f"{name} {statistics.median(each):.1f} tokens/s" for name, each in rates.items()),
    )


def every_runtime():
    files = {name: Path(converted(name)) for name in ("fp32", "int4", "model.gguf")}
    changes = ["kv-cache=static", "runtime=torch-compile", "runtime=onnxruntime", "runtime=jax"]
    changes += [f"model={path}" for path in files.values()]
    words = [
        MODEL,
        "--prompt-tokens",
        "64",
        "--new-tokens",
        "32",
        "--iterations",
        "3",
        *(f"--vs={change}" for change in changes),
    ]
    document = measured(FILES, "generate", *words, "--allow-different-outputs")[1]
    for result in document["results"]:
        metrics, name = result["metrics"], result.get("change", "torch").rpartition("/")[2]
        times = " | ".join(f"{metrics[key]['value'] * 1e3:.0f} ms" for key in ("ttft", "decode_step"))
        verdicts = [each for each in document["comparisons"] if each["candidate"] == result["id"]]
        told = next((f"{c['sentence']} | {c['outputs']}" for c in verdicts if c["metric"] == "decode_step"), " | ")
        yield name, f"{times} | {metrics['peak_memory']['value'] / 1e6:.0f} MB | {told}"


if __name__ == "__main__":
    main([beside_transformers, beside_genai, against_a_script, beside_llama_bench, every_runtime])
