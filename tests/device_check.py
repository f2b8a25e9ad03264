"""Try every command on a device, on small models made from configs, with no network. It ends with a table.

    python tests/device_check.py --device cuda --jobs 8 --logs logs/

A step that fails does not stop the others. The exit status is 1 if any failed or ran out of time.
"""

import argparse
import importlib.util
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TESTS = Path(__file__).resolve().parent
QUICK = "--iterations 2 --warmup 3"
#: Findings by which a result says that it is not what was asked for.
WRONG = {"not_applied", "not_compiled", "recompiled", "cpu_fallback", "fallback", "non_finite", "unfair", "not_waited"}
_SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
_DECODER = {**_SIZES, "num_key_value_heads": 1, "vocab_size": 200, "max_position_embeddings": 128}
CONFIGS = {
    "bert": {"model_type": "bert", "architectures": ["BertForMaskedLM"], "vocab_size": 200, **_SIZES},
    "llama": {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **_DECODER},
    "mistral": {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 64, **_DECODER},
}


@dataclass(frozen=True)
class Step:
    name: str
    #: The arguments of infermeter, or of pytest.
    words: str
    program: str = "infermeter"
    #: Metrics that each measured model or operator must have on a GPU.
    on_gpu: tuple = ()
    #: A module without which it is skipped.
    needs: str = "torch"


def steps_for(device):
    """The dearest first, so that none is left to run alone at the end."""
    gpu = device != "cpu"
    bert, on = f"bert --random-weights --seq 16 --device {device} {QUICK}", f"--device {device} {QUICK}"
    generate = f"--random-weights --prompt-tokens 8 --new-tokens 12 {on}"
    graphs = "--vs 'runtime=torch-compile compile-mode=reduce-overhead'"
    shared = [
        Step("run --vs", f"run {bert} --vs dtype=bfloat16", on_gpu=("peak_device_memory", "weight_transfer")),
        Step("generate", f"generate llama {generate}", on_gpu=("decode_step", "cache_memory")),
        Step("layers", f"layers {bert}", on_gpu=("layer_sum",)),
        Step("ops", f"ops 'add M=1' {on}", on_gpu=("device_time",)),
        Step("check", f"check kernels.py kernels.py:Honest --domain sizes=own {on}", on_gpu=("device_time",)),
    ]
    files = [file for file in sorted(TESTS.rglob("test_*.py")) if "mark.gpu" in file.read_text()]
    # Without a GPU they are all skipped, which one file shows as well as many.
    files = files if gpu else [TESTS / "runtimes" / "torch" / "test_running.py"]
    tests = [
        Step(f"gpu tests: {file.stem}", f"-m gpu {shlex.quote(str(file))}", "pytest", needs="pytest") for file in files
    ]
    if not gpu:
        return [*shared, *tests]
    return [
        Step("generate, CUDA graphs", f"generate mistral {generate} {graphs}"),
        Step("run, CUDA graphs", f"run {bert} {graphs}"),
        Step("generate, JAX", f"generate llama {generate} --vs runtime=jax", needs="jax"),
        Step("run, JAX", f"run {bert} --vs runtime=jax", needs="jax"),
        *tests,
        Step("run --energy", f"run {bert} --energy", on_gpu=("gpu_energy", "whole_device_memory"), needs="pynvml"),
        Step("ops, backward graph", f"ops 'add M=1' {on} --direction backward --vs graph", on_gpu=("device_time",)),
        Step("run --train", f"run {bert} --train", on_gpu=("backward_pass",)),
        *shared,
    ]


def faults_in(document, step, device):
    """What is wrong with the document of a command that ended well."""
    for check in document.get("checks", ()):
        if check["state"] == "failed":
            yield f"{check['name']}: {check['detail']}"
    for holder in (*document.get("results", ()), *document.get("comparisons", ())):
        yield from (
            f"{each['code']}: {each['message']}" for each in holder.get("findings", ()) if each["code"] in WRONG
        )
    results = [result for result in document.get("results", ()) if "parent" not in result]
    if not results and "checks" not in document:
        yield "nothing was measured"
    for result in results:
        if result["status"] != "ok":
            yield f"{result['status']}: {result.get('error', {}).get('message')}"
            continue
        if not result["case"]["device"].startswith(device):
            yield f"it ran on {result['case']['device']}"
        for name in ("latency", *(step.on_gpu if device != "cpu" else ())):
            if not (metric := result["metrics"].get(name, {})).get("value"):
                yield f"no {name}: {metric.get('reason', 'it is missing')}"


def judge(step, device, status, out, err):
    """A result and a line about it."""
    last = (out if step.program == "pytest" else err).strip().rpartition("\n")[2]
    if step.program == "pytest":
        return ("failed" if status else "passed" if "passed" in last else "skipped"), last
    try:
        document = json.loads(out)
    except ValueError:
        return "failed", last or f"exit status {status}"
    faults = list(faults_in(document, step, device))
    differing = [each for each in document.get("comparisons", ()) if each["outputs"] == "differ"]
    faults += [each.get("output_check", {}).get("message", "outputs differ") for each in differing]
    if faults or status:
        return "failed", faults[0] if faults else f"exit status {status}"
    open_checks = [
        f"{each['name']} {each['state']}" for each in document.get("checks", ()) if each["state"] != "passed"
    ]
    return "passed", ", ".join(open_checks)


def execute(command, folder, seconds):
    """The status, which is None if the time ran out, and both streams."""
    paths = [os.path.abspath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    variables = {
        "HF_HUB_OFFLINE": "1",
        "INFERMETER_CACHE": str(folder / "cache"),
        "PYTHONPATH": os.pathsep.join([str(TESTS.parent / "src"), *paths]),
        # Else JAX would take most of the GPU from the steps beside it.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    environment = {**os.environ, **variables}
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, start_new_session=True, **streams) as child:
        try:
            out, err = child.communicate(timeout=seconds)
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            return None, *child.communicate()
    return child.returncode, out, err


def take(step, asked, folder, deadline):
    """A row of the table."""
    began = time.monotonic()
    if not importlib.util.find_spec(step.needs):
        return step.name, "skipped", 0.0, f"{step.needs} is not installed"
    if began >= deadline:
        return step.name, "timed out", 0.0, "it was never started; give more --jobs or --seconds"
    more = ["-q", "-rs", "--tb=short", "-p", "no:cacheprovider"] if step.program == "pytest" else ["--format", "json"]
    command = [sys.executable, "-m", step.program, *shlex.split(step.words), *more]
    status, out, err = execute(command, folder, deadline - began)
    result, detail = ("timed out", "") if status is None else judge(step, asked.device, status, out, err)
    log = asked.logs / f"{re.sub(r'[^a-zA-Z]+', '-', step.name)}.log"
    log.write_text(f"$ {shlex.join(command)}\n{err}\n{out}")
    print(f"{result}: {step.name}", flush=True)
    return step.name, result, time.monotonic() - began, detail


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", help="cuda (default), cuda:INDEX or cpu")
    parser.add_argument("--jobs", type=int, default=1, help="steps at a time; doctor always runs alone")
    parser.add_argument("--seconds", type=float, default=570, help="the time for all the steps together")
    parser.add_argument("--only", default="", metavar="PATTERN", help="only the steps whose names match this")
    parser.add_argument("--logs", type=Path, default=Path("build/device-check"), help="a folder for each step's output")
    asked = parser.parse_args()
    asked.logs.mkdir(parents=True, exist_ok=True)
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="device-check-"))
    doctor = Step("doctor", f"doctor --device {asked.device}")
    rows = []
    try:
        for name, config in CONFIGS.items():
            (folder / name).mkdir()
            (folder / name / "config.json").write_text(json.dumps(config))
        shutil.copy(TESTS / "workloads" / "check" / "kernels.py", folder)
        for steps in ([doctor], steps_for(asked.device)):
            with ThreadPoolExecutor(max(1, asked.jobs)) as pool:
                chosen = [step for step in steps if re.search(asked.only, step.name)]
                rows += pool.map(lambda step: take(step, asked, folder, began + asked.seconds), chosen)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    print(f"\n{'step':<36}{'result':<11}{'seconds':>7}  detail")
    for name, result, seconds, detail in rows:
        print(f"{name:<36}{result:<11}{seconds:>7.0f}  {detail[:300]}".rstrip())
    bad = sum(result in ("failed", "timed out") for _, result, _, _ in rows)
    print(f"\n{bad} of {len(rows)} steps failed, in {time.monotonic() - began:.0f} s. Their output is in {asked.logs}.")
    return 1 if bad or not rows else 0


if __name__ == "__main__":
    sys.exit(main())
