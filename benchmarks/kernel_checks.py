"""How often `check` errs on problems of KernelBench, beside `allclose`; and how long it takes.

    KERNELBENCH=path/to/a/clone python benchmarks/kernel_checks.py [BENCHMARK...]

The clone is github.com/ScalingIntelligence/KernelBench. The candidates are those of `kernel_cases.py`.
"""

import ast
import itertools
import json
import os
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from kernel_cases import CANDIDATE, GENERAL_MISTAKES, PROBLEMS
from side_by_side import HERE, INFERMETER, main, share, timed

from infermeter.core.measuring.workers import Failure
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.execution import execute
from infermeter.workloads.check.planning import plan_check
from infermeter.workloads.check.processes import Reference
from infermeter.workloads.check.source_code import assigned_names

HONEST = "honest"
GENERAL_MISTAKES_A_PROBLEM = 2
IDENTICAL_RUNS_A_PROBLEM = 2
ALLCLOSE_TRIALS = 5
TRITON = HERE.parent / ".venv" / "triton"
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (TRITON, HERE.parent / "tests")))


def level_folder(level):
    return Path(os.environ["KERNELBENCH"], "KernelBench", f"level{level}")


def file_of(problem):
    (file,) = level_folder(problem.level).glob(f"{problem.number}_*.py")
    return file


def shrunk_text(problem):
    """Return a problem's text with its small sizes written in, for `allclose` and for a folder of problems."""
    lines = []
    for statement in ast.parse(file_of(problem).read_text()).body:
        lines.append(ast.unparse(statement))
        for name in problem.sizes.keys() & assigned_names(statement):
            value = problem.sizes[name]
            lines.append(f"{name} = {tuple(value) if isinstance(value, list) else value}")
    return "\n".join(lines)


def write_candidates():
    """Write each problem's candidates into a folder of its own, and return the kind of each file by problem."""
    general = itertools.cycle(GENERAL_MISTAKES.items())
    written = []
    for problem in PROBLEMS:
        bodies = [(HONEST, body) for body in problem.honest]
        bodies += [*problem.mistakes.items(), *itertools.islice(general, GENERAL_MISTAKES_A_PROBLEM)]
        kinds = {}
        for number, (kind, body) in enumerate(bodies):
            file = Path(f"{problem.level}_{problem.number}", f"candidate_{number}.py")
            file.parent.mkdir(exist_ok=True)
            imports = "import triton\nfrom triton_kernels import triton_matmul, triton_relu, triton_softmax"
            imports = imports if "triton_" in body else ""
            file.write_text(shrunk_text(problem) + CANDIDATE.format(imports=imports, inputs=problem.inputs, body=body))
            kinds[str(file)] = kind
        written.append((problem, kinds))
    return written


def allclose_child(files):
    """Print whether each file passes KernelBench's test at its two tolerances. Each runs in a fork of this process."""
    os.environ["TRITON_INTERPRET"] = "1"
    import torch

    for file in files:
        if os.fork():
            _, status = os.wait()
            if status:
                print(json.dumps([file, False, False]), flush=True)
            continue
        torch.set_num_threads(1)
        names = runpy.run_path(file)
        models = []
        for name in ("Model", "ModelNew"):
            torch.manual_seed(42)
            models.append(names[name](*names["get_init_inputs"]()))
        pairs = []
        with torch.no_grad():
            for _ in range(ALLCLOSE_TRIALS):
                inputs = names["get_inputs"]()
                pairs.append([model(*inputs) for model in models])
        passes = [
            all(a.shape == b.shape and torch.allclose(a, b, atol=limit, rtol=limit) for a, b in pairs)
            for limit in (1e-4, 1e-2)
        ]
        print(json.dumps([file, *passes]), flush=True)
        os._exit(0)


def check_problems(problems):
    """Check the candidates of these problems against the unedited files, and return each one's comparison."""
    verdicts = {}
    with open_pool(timeout=120) as pool:
        for problem, kinds in problems:
            sizes = [f"{name}={json.dumps(value)}" for name, value in problem.sizes.items()]
            plan = plan_check(str(file_of(problem)), list(kinds), {"set": sizes, "iterations": 1, "threads": 1}, [])
            record = execute(plan, pool=pool).record
            names = {result.id: result.name for result in record.results}
            verdicts.update({names[each.candidate]: each for each in record.comparisons if each.output_check})
    return verdicts


def mistakes():
    problems = write_candidates()
    kinds = {file: kind for _, of_problem in problems for file, kind in of_problem.items()}
    # No time is reported here, so the problems may run side by side.
    with ThreadPoolExecutor(2) as threads:
        verdicts = {
            k: v for half in threads.map(check_problems, (problems[::2], problems[1::2])) for k, v in half.items()
        }
    lines = subprocess.run([sys.executable, __file__, "--allclose", *kinds], capture_output=True, text=True).stdout
    allclose = {file: passes for file, *passes in map(json.loads, lines.splitlines())}

    yield f"Kind, on {len(problems)} problems", "Candidates | `check` rejects | `allclose` at 1e-4 | at 1e-2"
    groups = {kind: [file for file in kinds if kinds[file] == kind] for kind in dict.fromkeys(kinds.values())}
    groups["all mistakes"] = [file for file in kinds if kinds[file] != HONEST]
    groups["Triton mistakes"] = [file for file in groups["all mistakes"] if "import triton" in Path(file).read_text()]
    groups["honest Triton"] = [file for file in groups[HONEST] if "import triton" in Path(file).read_text()]
    for kind, files in groups.items():
        rejected = sum(verdicts[file].correct == "no" for file in files)
        by_allclose = [sum(not allclose[file][place] for file in files) for place in (0, 1)]
        yield kind, f"{len(files)} | {rejected} | {by_allclose[0]} | {by_allclose[1]}"
    for file, kind in kinds.items():
        if verdicts[file].correct != ("yes" if kind == HONEST else "no") or os.environ.get("VERBOSE"):
            yield f"{file} ({kind}) is {verdicts[file].correct}", verdicts[file].correct_reason


def write_folders():
    """Write the shrunk problems into one folder, and an identical candidate for each into another."""
    for problem in PROBLEMS:
        for folder, ending in (("problems", ""), ("solutions", "\n\nclass ModelNew(Model):\n    pass\n")):
            Path(folder).mkdir(exist_ok=True)
            Path(folder, f"{problem.level}_{problem.number}.py").write_text(shrunk_text(problem) + ending)
    return sorted(file.name for file in Path("problems").iterdir())


def identical():
    """Each problem is checked alone, so that its comparison has the whole error rate."""
    verdicts = Counter()
    with open_pool(timeout=120) as pool:
        for name in write_folders() * IDENTICAL_RUNS_A_PROBLEM:
            record = execute(plan_check(f"problems/{name}", [f"solutions/{name}"], {}, []), pool=pool).record
            verdicts[record.comparisons[0].correct, record.comparisons[0].verdict] += 1
    yield "Identical code is called faster", share([verdict == "faster" for _, verdict in verdicts.elements()])
    yield "Its verdicts", dict(verdicts)


def wall_time():
    names = write_folders()
    seconds = [timed(INFERMETER, "check", f"problems/{name}", f"solutions/{name}")[0] for name in names[::7]]
    yield f"One problem, {len(seconds)} times", f"median {median(seconds):.1f} s, at most {max(seconds):.1f} s"
    total, output = timed(INFERMETER, "check", "problems", "solutions", "--format", "summary")
    yield f"A folder of {len(names)}", f"{total / len(names):.1f} s each. {json.loads(output)['sentence'][:90]}"


def loading():
    """Build each unedited problem at its full size, with its inputs. Nothing is run."""
    with open_pool(timeout=120) as pool:
        for level in (1, 2, 3):
            outcomes = Counter()
            for file in sorted(level_folder(level).glob("*.py")):
                case = plan_check(str(file), [str(file)], {}, []).groups[0].cases[0]
                reference = Reference(pool, case, pool.scratch / "problem")
                try:
                    reference.outline()
                    outcomes["loads"] += 1
                except Failure as failure:
                    is_too_large = "--set" in failure.error.message
                    outcomes[
                        "is refused as too large" if is_too_large else f"{file.name}: {failure.error.message}"
                    ] += 1
                finally:
                    reference.set_aside()
            yield f"Level {level}", dict(outcomes)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--allclose"]:
        allclose_child(sys.argv[2:])
    elif "KERNELBENCH" not in os.environ:
        print("Set KERNELBENCH to a clone of KernelBench to run this.")
    else:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["KERNELBENCH"] = os.path.abspath(os.environ["KERNELBENCH"])
            os.chdir(folder)
            main([mistakes, identical, wall_time, loading])
