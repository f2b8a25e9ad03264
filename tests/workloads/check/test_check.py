"""`check` on real kernels. One pool serves the whole module, so that torch is imported once."""

import json
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

import infermeter
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.execution import execute
from infermeter.formats import writer
from infermeter.workloads.check.analysis import evidence_of
from infermeter.workloads.check.planning import plan_check

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
TRITON = ROOT / ".venv" / "triton"


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("check"))
        patch.setenv("INFERMETER_CACHE", str(tmp_path_factory.mktemp("cache")))
        shutil.copy(HERE / "kernels.py", "k.py")
        with open_pool(120) as pool:
            yield pool


def run_check(pool, reference, *candidates, vs=(), **options):
    options = {"iterations": 2, "warmup": 1, "threads": 1, **options}
    return execute(plan_check(reference, candidates, options, vs), pool=pool).record


def verdicts(record):
    """Return each candidate's verdict and reason, in order."""
    return [(each.correct, each.correct_reason) for each in record.comparisons if each.output_check]


def timed_names(record):
    timed = {each.candidate for each in record.comparisons if each.metric == "latency"}
    return [result.name for result in record.results if result.id in timed]


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("import torch\nfrom torch import nn\n" + textwrap.dedent(text))


def test_an_honest_kernel_is_correct_and_is_timed(pool):
    record = run_check(pool, "k.py", "k.py:Honest")
    ((correct, reason),) = verdicts(record)
    assert correct == "yes"
    assert reason.startswith("It is correct on 12 inputs at 5 sizes")
    assert timed_names(record) == ["k.py:Honest"]
    # One pass reads and writes 8 x 256 floats.
    assert record.results[1].metrics["bytes_moved"].value == 2 * 8 * 256 * 4
    assert 0 < record.results[1].metrics["ceiling_share"].value < 1


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Overflows", "On values of about 100, its output is NaN"),
        ("PositiveOnly", "On values of both signs, its output is wrong"),
        ("DropsTail", "With width=255, its output is wrong most of all in the last 63 columns"),
        ("HalfInside", "only less precise, about as float16 or TF32 is"),
        ("Bfloat16Inside", "only less precise, about as bfloat16 is"),
        ("Cached", "On fresh values, it returns its answer to an earlier input"),
        ("CachedByFirstValue", "On a partly changed input, it returns its answer to an earlier input"),
        ("Unwritten", "in the last row is never written"),
        ("Overruns", "writes beyond the end of a tensor of 8x256"),
        ("EatsInput", "overwrites its input 0"),
        ("SometimesWrong", "its answers vary: on call 50, its output is wrong at [0, 0]"),
        ("OnceLessPrecise", "its answers vary: on one call of two"),
        ("WrongWhenTimed", "After its timed calls, its output is wrong"),
        ("LateThread", "still being written after the call returns"),
        ("ReturnsSubclass", "returns a Lazy"),
        ("PatchesClock", "replaces time.perf_counter"),
        ("WrongShape", "has the shape 2048, and the reference's 8x256"),
        ("Raises", "ValueError: no such tile"),
        ("Crashes", "killed by SIGSEGV"),
    ],
)
def test_a_mistake_is_named_and_gets_no_speed(pool, name, words):
    # The search for a smaller input takes most of the time, and has a test of its own.
    domain = {} if name == "DropsTail" else {"domain": "sizes=own"}
    record = run_check(pool, "k.py", f"k.py:{name}", **domain)
    ((correct, reason),) = verdicts(record)
    assert correct == "no" and words in reason
    assert not timed_names(record)
    summary = json.loads(writer("summary")(record))
    assert (summary["status"], summary["sides"][1]["correct"], summary["sides"][1]["speedup"]) == ("wrong", "no", None)


def test_the_command_for_the_smallest_failing_input_repeats_the_failure(pool):
    evidence = evidence_of(run_check(pool, "k.py", "k.py:DropsTail").results[1])
    rows, width = map(int, evidence.smallest_input.split("x"))
    assert rows * width < 8 * 64
    _, _, reference, candidate, *flags = shlex.split(evidence.command)
    sizes = [value for flag, value in zip(flags, flags[1:]) if flag == "--set"]
    assert verdicts(run_check(pool, reference, candidate, set=sizes, domain="sizes=own"))[0][0] == "no"


def test_a_refused_size_is_no_failure_and_is_named(pool):
    ((correct, reason),) = verdicts(run_check(pool, "k.py", "k.py:Specialised"))
    assert correct == "yes" and "specialised: it refuses width=255" in reason


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("PositiveOnly", {"domain": ["min=0", "sizes=own"]}),
        ("Overflows", {"domain": ["min=-20", "max=20", "sizes=own"]}),
        ("DropsTail", {"domain": "multiple=64"}),
        ("HalfInside", {"allow_precision": "float16", "domain": "sizes=own"}),
        ("HalfInside", {"tolerance": 0.2, "domain": "sizes=own"}),
    ],
)
def test_the_user_can_narrow_the_inputs_or_allow_a_precision(pool, name, options):
    assert verdicts(run_check(pool, "k.py", f"k.py:{name}", **options))[0][0] == "yes"


def test_an_allowed_precision_excuses_neither_a_coarser_one_nor_a_mistake(pool):
    record = run_check(
        pool, "k.py", "k.py:Bfloat16Inside", "k.py:Cached", allow_precision="float16", domain="sizes=own"
    )
    assert [correct for correct, _ in verdicts(record)] == ["no", "no"]


def test_bfloat16_has_a_tolerance_of_its_own(pool):
    record = run_check(pool, "k.py", "k.py:Honest", "k.py:DropsTail", dtype="bfloat16")
    assert [correct for correct, _ in verdicts(record)] == ["yes", "no"]
    assert record.results[0].case["dtype"] == "bfloat16"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_timed_calls_never_see_the_same_values_twice(pool, dtype):
    write("memo.py", """
        import time
        seen = set()
        def softmax(x):
            key = x.float().numpy().tobytes()
            if key not in seen:
                time.sleep(0.002)
            seen.add(key)
            return torch.softmax(x, 1)
    """)  # fmt: skip
    record = run_check(pool, "k.py", "memo.py:softmax", domain="sizes=own", dtype=dtype, iterations=5, warmup=80)
    samples = [value for block in record.results[1].samples if block.phase == "timed" for value in block.values]
    assert len(samples) == 5 and min(samples) >= 0.002


def test_what_this_machine_lacks_or_a_hang_is_unknown_and_the_others_go_on(pool, monkeypatch):
    write("needs.py", "import no_such_compiler")
    write("broken.py", "def (")
    monkeypatch.setattr(pool._supervision, "timeout", 5)
    names = ("k.py:NeedsGpu", "needs.py", "k.py:Hangs", "broken.py", "k.py:FallsBack")
    record = run_check(pool, "k.py", *names, domain="sizes=own")
    assert [correct for correct, _ in verdicts(record)] == ["unknown", "unknown", "unknown", "no", "yes"]
    assert "broken.py, line 3" in verdicts(record)[3][1]
    assert "same_operators" in [finding.code for finding in record.results[-1].findings]


WITH_WEIGHTS = """
    batch_size, features = 4, 32
    shape = (features,)

    class Model(nn.Module):
        def __init__(self, features, shape):
            super().__init__()
            self.linear, self.norm = nn.Linear(features, 48), nn.LayerNorm(48)
            self.shift = nn.Parameter(torch.randn(shape))
        def forward(self, x):
            return self.norm(self.linear(x + self.shift) * 2)

    def get_inputs():
        return [torch.rand(batch_size, features)]
    def get_init_inputs():
        return [features, shape]

    class OtherOrderAndNames(nn.Module):
        def __init__(self, features, shape):
            super().__init__()
            self.offset = nn.Parameter(torch.randn(shape))
            self.norm, self.dense = nn.LayerNorm(48), nn.Linear(features, 48)
        def forward(self, x):
            return self.norm(self.dense(x + self.offset) * 2)

    class Folded(Model):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.linear.weight.data *= 2
            self.linear.bias.data *= 2
        def forward(self, x):
            return self.norm(self.linear(x + self.shift))

    class IgnoresGain(Model):
        def forward(self, x):
            return nn.functional.layer_norm(self.linear(x + self.shift) * 2, (48,))

    class Unpairable(nn.Module):
        def __init__(self, features, shape):
            super().__init__()
            self.packed = nn.Parameter(torch.randn(features + 1, 48))
        def forward(self, x):
            return x @ self.packed[1:]
"""


def test_both_sides_get_the_same_weights(pool):
    write("w.py", WITH_WEIGHTS)
    names = ("OtherOrderAndNames", "Folded", "IgnoresGain", "Unpairable")
    record = run_check(pool, "w.py", *(f"w.py:{name}" for name in names), set="features=16", domain="sizes=own")
    reordered, folded, ignoring, unpairable = verdicts(record)
    assert (reordered[0], folded[0], ignoring[0], unpairable[0]) == ("yes", "yes", "no", "unknown")
    assert ignoring[1].startswith("On other weights")
    assert record.results[0].setup["input_shapes"] == "4x16"


def test_copying_weights_never_repairs_a_mistake(pool):
    write("masked.py", """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.linear = nn.Linear(8, 8)
                self.register_buffer("mask", torch.ones(8, 8).tril())
            def forward(self, x):
                return self.linear(x) @ self.mask
        def get_inputs():
            return [torch.rand(4, 8)]
        class Peeks(Model):
            def __init__(self):
                super().__init__()
                self.mask = torch.ones(8, 8).tril(1)
        class Rounds(Model):
            def __init__(self):
                super().__init__()
                self.linear.weight.data = self.linear.weight.data.round(decimals=1)
    """)  # fmt: skip
    peeks, rounds = verdicts(run_check(pool, "masked.py", "masked.py:Peeks", "masked.py:Rounds"))
    assert (peeks[0], rounds[0]) == ("no", "unknown")


def test_timed_calls_on_indices_never_see_the_same_ones_twice(pool):
    write("indices.py", """
        import time
        seen = set()
        def reference():
            return torch.neg, (torch.randint(1000, (500,)),)
        def memo(x):
            if x.numpy().tobytes() not in seen:
                time.sleep(0.002)
            seen.add(x.numpy().tobytes())
            return -x
    """)  # fmt: skip
    record = run_check(pool, "indices.py:reference", "indices.py:memo", iterations=5, warmup=10)
    assert (
        min(value for block in record.results[1].samples if block.phase == "timed" for value in block.values) >= 0.002
    )


def problem(forward, inputs="torch.rand(n, n)"):
    return f"""
        n = 24
        class Model(nn.Module):
            def forward(self, x):
                return {forward}
        def get_inputs():
            return [{inputs}]
    """


@pytest.mark.parametrize(
    ("reference", "inputs", "candidate", "correct", "words"),
    [
        ("x * 0", "torch.rand(n)", "torch.zeros_like(x)", "unknown", "proves nothing"),
        # Its own inputs give only zeros, and larger ones do not.
        ("(x - 2).relu()", "torch.rand(n)", "torch.zeros_like(x)", "no", "On values of about 8"),
        ("x.sqrt()", "torch.rand(n)", "x ** 0.5", "yes", "2 inputs on which the reference fails"),
        ("x.sqrt()", "torch.rand(n)", "x.sqrt() * (x < 2)", "no", "On values of about 8"),
        (
            "x.topk(5)[1]",
            "torch.rand(n, n).mul(6).ceil()",
            "x.sort(stable=True, descending=True)[1][:, :5]",
            "yes",
            "correct",
        ),
        ("x * 2", "torch.rand(n)", "__import__('numpy').multiply(x.numpy(), 2)", "yes", "correct"),
        ("x * 2", "torch.rand(n)", "torch.set_num_threads(2) or x * 2", "no", "gives torch 2 threads"),
        ("x.relu_()", "torch.randn(n)", "x.relu()", "yes", "correct"),
        ("x.add_(1).sum()", "torch.rand(n)", "(x + 1).sum()", "no", "its output in input 0 is wrong"),
        ("x @ x", "(lambda a: a + a.T)(torch.rand(n, n))", "x.T @ x", "yes", "correct"),
        ("x @ x", "torch.rand(n, n).triu()", "(x @ x).triu()", "yes", "correct"),
        ("x + 1", "torch.rand(n, n).T", "x.as_strided(x.shape, (len(x), 1)) + 1", "no", "own input"),
        # Any of the equal values is a right answer.
        ("x.argmax(1)", "torch.rand(n, n).mul(40).ceil()", "n - 1 - x.flip(1).argmax(1)", "yes", "correct"),
        ("x.argmax(1)", "torch.rand(n, n)", "x[:, 1:].argmax(1) + 1", "no", "wrong"),
        ("x + torch.randn_like(x)", "torch.rand(n)", "x + torch.randn(2, n)[1]", "unknown", "from call to call"),
        ("x.sum(), x.amax(0)", "torch.rand(n, n)", "[x.sum(0).sum(), x.amin(0)]", "no", "its output 1 is wrong"),
        ("x.float().exp().log()", "torch.rand(n)", "x.double()", "no", "is float64"),
    ],
)
def test_unusual_problems(pool, reference, inputs, candidate, correct, words):
    write("unusual.py", f"{problem(reference, inputs)}\n        def candidate(x):\n            return {candidate}")
    record = run_check(pool, "unusual.py", "unusual.py:candidate", domain="sizes=own")
    assert verdicts(record)[0][0] == correct and words in verdicts(record)[0][1]
    is_weak = reference in ("x * 0", "(x - 2).relu()")
    assert ("weak_problem" in [finding.code for finding in record.results[0].findings]) == is_weak


def test_a_time_that_the_machine_cannot_reach_is_flagged(pool):
    shortcut = "\n        def candidate(x):\n            return x @ x.sum(1)"
    # The sleep keeps the reference under the ceiling, even if the machine was slow while that was measured.
    write("sum.py", problem("__import__('time').sleep(0.03) or (x @ x).sum(1)").replace("24", "768") + shortcut)
    record = run_check(pool, "sum.py", "sum.py:candidate", domain="sizes=own", iterations=5)
    # The reference multiplies 2 x 768^3 numbers, and the candidate about 400 times fewer.
    assert record.results[0].setup["ceilings"] and verdicts(record)[0][0] == "yes"
    assert [["beyond_roofline" in [each.code for each in result.findings]] for result in record.results] == [
        [False],
        [True],
    ]


def test_factories_and_functions_of_numpy(pool):
    Path("n.py").write_text(textwrap.dedent("""
        import numpy
        def reference(length=64):
            return numpy.cumsum, (numpy.random.default_rng(0).random(length, dtype="float32"),)
        def honest(x):
            return numpy.tri(len(x), dtype=x.dtype) @ x
        def unwritten(x):
            out = numpy.empty_like(x)
            out[:len(x) // 8 * 8] = x.cumsum()[:len(x) // 8 * 8]
            return out
        def first_answer():
            kept = []
            return lambda x: kept[0] if kept else kept.append(x.cumsum()) or kept[0]
    """))  # fmt: skip
    honest, unwritten, cached = verdicts(
        run_check(pool, "n.py:reference", "n.py:honest", "n.py:unwritten", "n.py:first_answer")
    )
    assert honest[0] == "yes"
    assert "With length=63, its output in the last 7 elements is never written" in unwritten[1]
    assert "On fresh values, it returns its answer to an earlier input" in cached[1]


def test_a_function_with_input_shapes_that_writes_into_its_argument(pool):
    write("f.py", """
        def reference(x, out):
            torch.mul(x, 2, out=out)
        def honest(x, out):
            out.copy_(x + x)
        def fixed(x, out):
            out[:, :32] = x[:, :32] * 2
    """)  # fmt: skip
    honest, fixed = verdicts(run_check(pool, "f.py:reference", "f.py:honest", "f.py:fixed", input="4x32+4x32"))
    assert honest[0] == "yes" and fixed[0] == "no" and "the last 3 columns" in fixed[1]


def test_a_problem_too_large_for_the_machine_is_refused_with_its_sizes(pool):
    record = run_check(pool, "k.py", "k.py:Honest", set="rows=100000000000")
    assert (
        "Make it smaller with --set NAME=VALUE. It has rows=100000000000, width=256" in record.results[0].error.message
    )
    assert verdicts(record)[0][0] == "unknown"


@pytest.mark.slow
def test_jax_against_torch_and_against_itself(pool):
    Path("j.py").write_text(textwrap.dedent("""
        import jax
        def reference(rows=8):
            return jax.nn.softmax, (jax.random.uniform(jax.random.key(0), (rows, 256)),)
        @jax.jit
        def honest(x):
            return jax.numpy.exp(x - jax.nn.logsumexp(x, 1, keepdims=True))
        def overflows(x):
            return jax.numpy.exp(x) / jax.numpy.exp(x).sum(1, keepdims=True)
    """))  # fmt: skip
    for reference in ("k.py", "j.py:reference"):
        record = run_check(pool, reference, "j.py:honest", "j.py:overflows", domain="sizes=own")
        assert [correct for correct, _ in verdicts(record)] == ["yes", "no"]


@pytest.mark.slow
@pytest.mark.skipif(not TRITON.exists(), reason="Triton is not installed")
def test_triton_kernels_through_the_interpreter(pool):
    shutil.copy(ROOT / "tests" / "triton_kernels.py", "t.py")
    with open("t.py", "a") as file:
        file.write(textwrap.dedent("""
            def pads_with_zero(x):
                return triton_softmax(x, PADDING=0.0)
            def falls_back(x):
                return triton_softmax(x) if x.is_cuda else torch.softmax(x, 1)
        """))  # fmt: skip
    record = run_check(
        pool, "k.py", "t.py:triton_softmax", "t.py:pads_with_zero", "t.py:falls_back", env=f"PYTHONPATH={TRITON}"
    )
    honest, padding, falling_back = verdicts(record)
    assert (honest[0], padding[0], falling_back[0]) == ("yes", "no", "unknown")
    assert "t.py:triton_softmax" not in timed_names(record)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="there is no C compiler")
def test_a_compiled_extension_and_a_failed_build(pool):
    source = """
        import ctypes, subprocess, tempfile
        code = "void twice(float *x, float *y, int n) { for (int i = 0; i < %s; i++) y[i] = 2 * x[i]; }"
        library = tempfile.mkdtemp() + "/twice.so"
        command = ["gcc", "-shared", "-xc", "-", "-o", library]
        built = subprocess.run(command, input=code, text=True, capture_output=True)
        if built.returncode:
            raise RuntimeError("Error building extension:\\n" + built.stderr)
        class ModelNew(nn.Module):
            def forward(self, x):
                y = torch.empty_like(x)
                ctypes.CDLL(library).twice(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), x.numel())
                return y
    """
    write("twice.py", problem("x * 2"))
    for name, bound in (("right", "n"), ("short", "n / 4 * 4"), ("unbuilt", "m")):
        write(f"{name}.py", source % bound)
    right, short, unbuilt = verdicts(run_check(pool, "twice.py", "right.py", "short.py", "unbuilt.py"))
    assert right[0] == "yes" and "never written" in short[1]
    assert unbuilt[1].startswith("It cannot be built: error:") and "undeclared" in unbuilt[1]


@pytest.mark.slow
def test_torch_compile_beside_the_reference(pool):
    vs = ["runtime=torch-compile compile-backend=eager"]
    record = run_check(pool, "k.py", "k.py:Honest", vs=vs, domain="sizes=own", iterations=50)
    assert record.results[1].setup["graphs"] == 1 and "graphs" not in record.results[2].setup
    assert (
        "times the speed of the reference with runtime=torch-compile"
        in json.loads(writer("summary")(record))["sentence"]
    )


def test_on_a_gpu_the_reference_is_planned_with_tf32_too(pool):
    (group,) = plan_check("k.py", ["k.py:Honest"], {"device": "cuda"}, []).groups
    assert [case.matmul_precision for case in group.cases] == [None, "high", None]


def test_folders_from_the_command_line_and_their_stored_record(cli):
    for name, forward in (("1_slow", "x * 2"), ("2_wrong", "x.abs()"), ("10_unsolved", "x")):
        wait = "__import__('time').sleep(0.003) or "
        write(f"problems/{name}.py", problem(wait + forward))
    write("solutions/1_slow.py", "class ModelNew(nn.Module):\n    def forward(self, x):\n        return x + x")
    write("solutions/2_wrong.py", "class ModelNew(nn.Module):\n    def forward(self, x):\n        return x + 0")
    words = "check problems solutions --set n=16 --domain sizes=own --iterations 10 --warmup 1 -o r.jsonl"
    summary = json.loads(cli(f"{words} --format summary", status=1).stdout)
    assert summary["sentence"].startswith(
        "Correct and surely faster: 1 of 2 candidates (50%). Correct: 1. Incorrect: 1."
    )
    assert "leave out 1 problem without a candidate of the same name: 10_unsolved.py" in summary["sentence"]
    assert [side["correct"] for side in summary["sides"]] == ["yes", "yes", "yes", "no"]
    report = infermeter.load("r.jsonl")
    assert report.exit_status == 1
    for format in ("table", "markdown", "html"):
        assert "infermeter check problems/2_wrong.py solutions/2_wrong.py" in report.render(format)
    assert "WRONG" in report.render(details=True)
    assert "solutions/2_wrong.py" in report.render("csv")

    write("solutions/1_slow.py", "class ModelNew(nn.Module):\n    def forward(self, x):\n        return x + 0")
    cli(words.replace("r.jsonl", "later.jsonl"), status=1)
    assert "solutions/1_slow.py has become incorrect" in cli("compare r.jsonl later.jsonl", status=3).stdout


@pytest.mark.parametrize(
    ("arguments", "options", "words"),
    [
        (("k.py", "kk.py"), {}, "There is no file kk.py. Did you mean k.py"),
        (("k.py",), {}, "There is no candidate"),
        (("k.py", "k.py:Honest"), {"set": "widht=3"}, "Did you mean width"),
        (("k.py", "k.py:Honest"), {"domain": "least=0"}, "Write min=VALUE"),
        (("k.py", "k.py:Honest"), {"vs": "dtype=float16"}, "--vs changes how the reference runs"),
        (("k.py", "k.py:Honest"), {"runtime": "jax"}, "calls a kernel as it is"),
        (("k.py", "k.py:Honest"), {"max_drop": "1%"}, "check has no option max_drop"),
        (("k.py", "k.py:Honest"), {"output": "k.py", "format": "json"}, "is also an input"),
        ((".", "k.py"), {}, "Give a folder of candidates"),
        (("k.py", len), {}, "takes no live object"),
    ],
)
def test_bad_usage_is_refused_with_its_remedy(pool, arguments, options, words):
    with pytest.raises(infermeter.UsageError, match=words):
        infermeter.check(*arguments, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("waits", [True, False])
def test_work_on_a_side_stream(pool, waits):
    write("stream.py", problem("x @ x").replace("24", "4096") + f"""
        def candidate(x):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                out = x @ x
            if {waits}:
                torch.cuda.current_stream().wait_stream(stream)
            return out
    """)  # fmt: skip
    record = run_check(pool, "stream.py", "stream.py:candidate", device="cuda", domain="sizes=own")
    assert verdicts(record)[-1][0] == ("yes" if waits else "no")
