"""Whether the rows of `layers` add up, name the block that changed, predict other batches, and scale.

python benchmarks/layers.py [BENCHMARK...]
"""

import statistics
import tempfile
import time

from side_by_side import SUBJECTS, in_turns, main, measured, ratio, share

from infermeter.core.spec.case import Case

MODELS = {
    "MiniLM": ("sentence-transformers/all-MiniLM-L6-v2", "--seq", 16),
    "ViT": ("google/vit-base-patch16-224",),
    "ResNet-50": ("microsoft/resnet-50",),
    "GPT-2": ("openai-community/gpt2", "--seq", 64),
}


def layers(*words):
    with tempfile.TemporaryDirectory() as folder:
        return measured(folder, "layers", *words)


def sums():
    """Of medians, and of means. Four seeds make four runs."""
    for name, words in MODELS.items():
        for depth in ((), ("--depth", "all")):
            sampling_settings = (
                "--seed",
                "0,1,2,3",
                "--warmup",
                1,
                "--time",
                "2s" if name == "MiniLM" else "8s",
                "--uncertainty",
                "0.01%",
            )
            results = layers(*words, "--random-weights", *depth, *sampling_settings)[1]["results"]
            wholes = [each for each in results if each["kind"] == "model"]
            pairs = [(each["metrics"]["layer_sum"], each["metrics"]["latency"]) for each in wholes]
            found = (ratio([rows[key] / whole[key] for rows, whole in pairs]) for key in ("value", "mean"))
            yield f"{name}, {wholes[0]['rows']} rows: their sum over the untouched model", " | ".join(found)


def torch_profiler():
    import torch

    from infermeter.sources import hub

    for name, (model, *seq) in MODELS.items():
        case = Case(model, seq=seq[1] if seq else None, random_weights=True)
        program = hub.build(case, hub.load(case))

        def plain(program=program):
            spans = []
            for _ in range(3):
                start = time.perf_counter()
                program.function(**program.kwargs)
                spans.append(time.perf_counter() - start)
            return statistics.median(spans)

        def profiled(plain=plain):
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
                return plain()

        with torch.inference_mode():
            yield f"{name}: a call under `torch.profiler` over a plain one", in_turns(profiled, plain, 16)


def blame():
    named, blamed = [], []
    for trial in range(20):
        slow = str(trial % 12)
        document = layers(f"{SUBJECTS}:blocks", "--seed", trial, "--vs", f"set=slow={slow}")[1]
        rows = [each for each in document["comparisons"] if "layer" in each["case"]]
        moved = {each["case"]["layer"]: each["verdict"] for each in rows if each["verdict"] in ("faster", "slower")}
        named.append(moved.pop(slow, None) == "slower")
        blamed.append(bool(moved))
    yield "One of 12 blocks is 10% slower: it is named", share(named)
    yield "An untouched block is called faster or slower in those runs", share(blamed)


def prediction():
    """Batches 3 and 6 from 2, 4 and 8. In a sweep the machine drifts between batches; interleaved, it does not."""
    for how, batches in (
        ("A sweep", ("--batch", "2,3,4,6,8")),
        ("Interleaved", ("--batch", 2, "--vs", "batch=3,4,6,8")),
    ):
        errors = []
        for name, words in MODELS.items():
            sampling_settings = ("--time", "2s") if name == "MiniLM" else ("--iterations", 3, "--warmup", 0)
            times = {}
            for each in layers(*words, "--random-weights", *batches, *sampling_settings)[1]["results"]:
                if each["kind"] == "layer":
                    times.setdefault(each["case"]["layer"], {})[each["case"]["batch"]] = each["metrics"]["latency"]
            own = [
                abs((at[low]["value"] + at[high]["value"]) / 2 / at[middle]["value"] - 1)
                for at in times.values()
                for low, middle, high in ((2, 3, 4), (4, 6, 8))
            ]
            errors.append(f"{name} {statistics.median(own):.1%}")
        yield f"{how}: median error of a layer's predicted time", ", ".join(errors)


def many_layers():
    words = (f"{SUBJECTS}:blocks", "--set", "width=8", "--depth", "all", "--iterations", 10, "--warmup", 1)
    for count in (1, 10, 100, 1000):
        seconds, document = layers(*words, "--set", f"count={count}")
        yield f"The command's wall time, {len(document['results']) - 1} rows", f"{seconds:.1f} s"


if __name__ == "__main__":
    main([sums, torch_profiler, blame, prediction, many_layers])
