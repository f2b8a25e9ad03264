"""How often the verdict on servers' answers errs, with SmolLM2 on llama-server; and our figures beside other tools'.

    python benchmarks/servers.py [BENCHMARK...]

`ranks` reads the text that WIKITEXT names, and `beside_guidellm` runs the program that GUIDELLM names.
"""

import json
import math
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from generation import FILES, converted, snapshot
from side_by_side import HERE, INFERMETER, main, measured, new_pool, share, timed

from infermeter.core.spec.case import Case
from infermeter.core.spec.settings import Rules
from infermeter.workloads.serve.answers.asking import MAX_SECONDS, SHORT_ANSWER_TOKENS, Asker
from infermeter.workloads.serve.answers.built_in import PROMPTS
from infermeter.workloads.serve.answers.evidence import Evidence, Pair
from infermeter.workloads.serve.answers.verdicts import judge_against_baseline, judge_under_load
from infermeter.workloads.serve.worker.starting import _is_ready, free_port

sys.path.append(str(HERE.parent / "tests"))
import answering_server

ALPHA = 0.05
DRAWS = 200
GUIDELLM = os.environ.get("GUIDELLM", HERE.parent / ".venv" / "guidellm" / "bin" / "guidellm")
WIKITEXT = Path(os.environ.get("WIKITEXT", HERE.parent.parent / "shared" / "data" / "wikitext2-valid.txt"))


def quantised(kind):
    file = FILES / f"{kind}.gguf"
    if not file.exists():
        timed("llama-quantize", converted("model.gguf"), file, kind)
    return file


def server_line(kind="q8_0", flags="", port="{port}"):
    return f"llama-server -m {quantised(kind)} --host 127.0.0.1 --port {port} --offline -t 2 -np 8 -c 4096 {flags}"


def chats(*openings):
    """The built-in prompts as chats, once after each of these openings."""
    return [
        replace(
            prompt,
            place=f"{opening}{prompt.place}",
            messages=[{"role": "user", "content": opening + prompt.text}],
            new_tokens=SHORT_ANSWER_TOKENS,
        )
        for opening in openings
        for prompt in PROMPTS
    ]


@contextmanager
def asking(line):
    with ExitStack() as stack:
        case = Case.of(model="served-model", workload="serve", serve=line)
        yield stack.enter_context(closing(Asker(new_pool(stack), case, lambda share: None)))


def paired(line, reference, max_seconds):
    """A server's answers beside the reference's, as the pass gathers them, and the seconds that this took."""
    start = time.perf_counter()
    with asking(line) as asker:
        answered = asker.ask([prompt for prompt, _ in reference], max_seconds)
        pairs = [Pair(prompt, ours, theirs) for (prompt, ours), (_, theirs) in zip(reference, answered)]
        asker.continue_from_prefixes(pairs)
    return pairs, time.perf_counter() - start


def described(verdict):
    quality = verdict.quality
    codes = "".join(f", {finding.code}" for finding in verdict.findings)
    interval = f"{quality.low:.2g} to {quality.high:.2g}"
    return f"{verdict.correct}, KL {quality.candidate:.2g} ({interval}) on {quality.inputs}{codes}"


def llama_perplexity(file, logits, *flags):
    command = ["llama-perplexity", "-m", file, "-f", WIKITEXT, "-c", "256", "--chunks", "4", "--kl-divergence-base"]
    done = subprocess.run([*command, logits, *flags], capture_output=True, text=True, check=True)
    return done.stdout + done.stderr


def ranks():
    start = time.perf_counter()
    with asking(server_line("f32")) as asker:
        reference = asker.ask(chats(""), MAX_SECONDS)
        repeats = asker.ask_again(reference)
    yield "float32, as the baseline", f"{time.perf_counter() - start:.0f} s"
    with tempfile.TemporaryDirectory() as folder:
        llama_perplexity(quantised("f32"), f"{folder}/logits")
        for kind in ("q8_0", "q5_0", "q4_0"):
            pairs, seconds = paired(server_line(kind), reference, MAX_SECONDS)
            verdict = judge_against_baseline(Evidence(pairs, repeats), Rules(), ALPHA)
            printed = llama_perplexity(quantised(kind), f"{folder}/logits", "--kl-divergence")
            theirs = re.search(r"Mean +KLD: *(\S+)", printed)[1]
            yield kind, f"{described(verdict)}; {seconds:.0f} s; llama-perplexity {theirs}"


def rates(pairs, repeats, judge):
    """The verdicts on three sets of prompts that share none, and on many sets that are drawn from all of them."""
    places = list(dict.fromkeys(pair.prompt.place for pair in pairs))
    generator, size = random.Random(0), len(PROMPTS)
    disjoint = [places[start : start + size] for start in range(0, len(places), size)]

    def verdict(chosen):
        return judge(Evidence([pair for pair in pairs if pair.prompt.place in chosen], repeats), Rules(), ALPHA)

    drawn = [verdict(generator.sample(places, size)).correct for _ in range(DRAWS)]
    counts = ", ".join(f"{word} {drawn.count(word)}" for word in ("yes", "no", "unknown"))
    largest = max(pair.difference.margin for pair in pairs)
    return (
        f"{described(verdict(places))}; margin {largest:.2f}; {[verdict(each).correct for each in disjoint]}; {counts}"
    )


def error_rates():
    with asking(server_line()) as asker:
        reference = asker.ask(chats("", "Be thorough. ", "I have a question for you. "))
        repeats = asker.ask_again(reference)
        loaded = asker.ask_under_load(reference, 8)
    yield "Itself at 8 streams", rates(loaded, repeats, judge_under_load)
    for name, flags in [
        ("A RoPE base of 10,000 for 100,000", "--rope-freq-base 10000"),
        ("ChatML without the model's system prompt", "--chat-template chatml"),
    ]:
        pairs, _ = paired(server_line(flags=flags), reference, math.inf)
        yield name, rates(pairs, repeats, judge_against_baseline)


def write_chats(folder):
    Path(folder, "chats.jsonl").write_text(
        "".join(json.dumps({"messages": each.messages}) + "\n" for each in chats(""))
    )


def mock_under_load():
    with tempfile.TemporaryDirectory() as folder:
        write_chats(folder)
        outcomes = []
        for trial in range(10):
            line = answering_server.command(fault="corrupt", faulty_from=2 * trial, template=f"trial{trial}")
            words = ["--data", "chats.jsonl", "--concurrency", "8", "--iterations", "8", "--format", "summary"]
            done = subprocess.run(
                [INFERMETER, "generate", "--serve", line, *words], cwd=folder, capture_output=True, check=False
            )
            outcomes.append(json.loads(done.stdout)["status"] == "wrong")
    yield "A mock that corrupts one request in ten under load is `no`", share(outcomes)


def capacity():
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        words = [quantised("q8_0"), *["--rate", "max", "--limit", "ttft.p90=1s", "--format", "json"]]
        done = subprocess.run([INFERMETER, "generate", *words], cwd=folder, capture_output=True, text=True, check=True)
    (result,) = json.loads(done.stdout)["results"]
    figure = {key: result["metrics"]["capacity"].get(key) for key in ("value", "low", "high", "count", "reason")}
    yield "It says", done.stderr.splitlines()[0]
    yield (
        f"The capacity, after {time.perf_counter() - start:.0f} s",
        f"{figure}; {result.get('under_load', {}).get('reason')}",
    )


def guidellm(url, folder, seed):
    """Its median time to the first token and for a token, its prompt's tokens, and its tokens a second."""
    words = f"""run --backend kind=openai_http,target={url},request_format=/v1/completions --profile kind=synchronous
        --constraint kind=max_requests,count=12 --data kind=synthetic_text,prompt_tokens=128,output_tokens=64
        --tokenizer kind=huggingface_auto,model={snapshot()} --seed kind=static,value={seed}
        --output kind=json,path=peer.json --disable-console"""
    timed("env", "HF_HUB_OFFLINE=1", GUIDELLM, *words.split(), folder=folder)
    metrics = json.loads(Path(folder, "peer.json").read_text())["benchmarks"][0]["metrics"]
    names = ("time_to_first_token_ms", "inter_token_latency_ms", "prompt_token_count")
    medians = [metrics[name]["successful"]["median"] for name in names]
    return [*medians, metrics["output_tokens_per_second"]["successful"]["mean"]]


def ours(url, folder, seed):
    words = f"generate --url {url} --prompt-tokens 128 --new-tokens 64 --iterations 12 --seed {seed}"
    metrics = measured(folder, *words.split())[1]["results"][0]["metrics"]
    first, step, tokens, rate = (
        metrics[name]["value"] for name in ("ttft", "decode_step", "input_tokens", "output_throughput")
    )
    return [1000 * first, 1000 * step, tokens, rate]


def beside_guidellm():
    port = free_port()
    command = shlex.split(server_line(port=port))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    figures = {ours: [], guidellm: []}
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(command, **quiet) as server:
        try:
            while not _is_ready(port) and server.poll() is None:
                time.sleep(0.1)
            for seed, tool in enumerate((guidellm, ours, ours, guidellm, guidellm, ours)):
                figures[tool].append(tool(f"http://127.0.0.1:{port}", folder, seed))
        finally:
            server.kill()
    for index, name in enumerate(("First token, ms", "A token, ms", "Prompt tokens", "Output tokens a second")):
        runs = ([round(run[index], 1) for run in figures[tool]] for tool in (ours, guidellm))
        yield f"{name}: ours, guidellm's", "; ".join(f"{median(values)} of {values}" for values in runs)


if __name__ == "__main__":
    main([ranks, error_rates, mock_under_load, capacity, beside_guidellm])
