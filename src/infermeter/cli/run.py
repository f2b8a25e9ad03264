"""The commands that measure a model: `run`, `generate` and `layers`."""

from pathlib import Path
from typing import Annotated, Any, Optional

import typer

from infermeter.cli.measuring import DryRun, Resume, Verbose, Versus, begin_measuring, list_cases, measure_and_exit
from infermeter.cli.options import Format, Output, api_options
from infermeter.errors import UsageError


def run(
    words: Annotated[
        Optional[list[str]],
        typer.Argument(
            metavar="MODEL",
            help="A Hub id, a folder, an .onnx file, or file.py:factory. With a config, dotted.key=VALUE overrides.",
        ),
    ] = None,
    vs: Versus = None,
    *,
    config: Annotated[
        Optional[Path],
        typer.Option("--config", metavar="FILE", help="A suite, an optimum-benchmark config, or a result to repeat."),
    ] = None,
    config_dir: Annotated[
        Optional[Path], typer.Option("--config-dir", metavar="FOLDER", help="As optimum-benchmark has it.")
    ] = None,
    config_name: Annotated[
        Optional[str], typer.Option("--config-name", metavar="NAME", help="As optimum-benchmark has it.")
    ] = None,
    multirun: Annotated[bool, typer.Option("--multirun", "-m", hidden=True)] = False,  # lists always sweep
    name: Annotated[
        Optional[str], typer.Option("--name", metavar="PATTERN", help="Only the config's cases of this name.")
    ] = None,
    save: Annotated[
        Optional[Path],
        typer.Option("--save", metavar="FOLDER", help="Write each measured model here, with a predict.py."),
    ] = None,
    dry_run: DryRun = False,
    format: Format = None,
    output: Output = None,
    resume: Resume = False,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Measure latency, throughput, memory and energy of a whole model.

    A comma list sweeps, and lists cross.

    \b
    Examples:
      infermeter run FacebookAI/roberta-base --batch 1,8 --seq 16,128 --random-weights
      infermeter run google-t5/t5-small --vs runtime=onnxruntime --vs runtime=jax
      infermeter run bench.py:encoder --set block=32 --vs set=block=64
      infermeter run bench.py:encoder --git main --vs git=. --fail-if-slower 3%
      infermeter run --command 'python infer.py' --vs command='python infer.py --fast'
      infermeter run model.onnx --instances 1,2 --batch 1,8 --rate max --limit p95=50ms
      infermeter run --config suite.yaml --name 'bert*' --dry-run
    """
    from infermeter.core.planning.plan import make_plan

    config = _config_path(config, config_dir, config_name)
    if config:
        from infermeter.formats.config import ConfigRequest, plan_config

        plan = plan_config(ConfigRequest(config, words or (), name, api_options(options), vs or ()))
    else:
        model = _model_argument(words or [], has_command=bool(options["command"]), has_name=bool(name))
        plan = make_plan(model, api_options(options), vs or [])
    if dry_run:
        list_cases(plan, format, output)
    else:
        measure_and_exit(plan, begin_measuring(format, output, resume, verbose, save, config))


def _config_path(config: Optional[Path], folder: Optional[Path], name: Optional[str]) -> Optional[Path]:
    """Return the file that `--config` gives, or that `--config-dir` and `--config-name` give together, if any."""
    if not name and not folder:
        return config
    if config or not name:
        raise UsageError("Give --config FILE, or --config-name with --config-dir.")
    file_name = name if name.endswith((".yaml", ".yml")) else f"{name}.yaml"
    return (folder or Path()) / file_name


def _model_argument(words: list[str], has_command: bool, has_name: bool) -> str:
    """Return the one model of a `run` that has no config. With `--command`, the model may be left out."""
    from infermeter.workloads.command.declaration import ANY_COMMAND

    if not words and has_command:
        words = [ANY_COMMAND]
    if len(words) != 1 or has_name:
        raise UsageError("run takes one MODEL, a --command, or --config FILE, which --name needs too. See --help.")
    return words[0]


def generate(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL",
            help="A Hub id, a folder, an .onnx or .gguf file, or file.py:factory. With --url, the served name.",
            show_default=False,
        ),
    ] = "",
    vs: Versus = None,
    *,
    format: Format = None,
    output: Output = None,
    resume: Resume = False,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Measure prefill, first token, decode and sampling of a language model, or of a server.

    A comma list sweeps, and lists cross.

    \b
    Examples:
      infermeter generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt-tokens 16,256 --new-tokens 64
      infermeter generate distilbert/distilgpt2 --vs runtime=onnxruntime --vs kv-cache=static
      infermeter generate model.gguf --concurrency 1,4
      infermeter generate --url http://127.0.0.1:8000/v1 --rate 2,8 --goodput ttft=500ms
      infermeter generate --serve 'llama-server -m m.gguf --port {port}' --rate max --limit ttft.p95=1s
    """
    from infermeter.core.planning.plan import make_plan
    from infermeter.workloads.generate.declaration import ANY_SERVED

    plan = make_plan(model or ANY_SERVED, api_options(options), vs or [], "generate")
    measure_and_exit(plan, begin_measuring(format, output, resume, verbose))


def layers(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A Hub id, a folder, an .onnx file, or file.py:factory.")
    ],
    vs: Versus = None,
    *,
    format: Format = None,
    output: Output = None,
    resume: Resume = False,
    verbose: Verbose = False,
    **options: Any,
) -> None:
    """Show where a model's time goes, layer by layer; and with --vs, which layer changed.

    \b
    Examples:
      infermeter layers google/vit-base-patch16-224 --batch 1,2,4,8 --random-weights
      infermeter layers FacebookAI/roberta-base --vs dtype=bfloat16
      infermeter layers bench.py:encoder --depth all --by-type
      infermeter layers bench.py:encoder --format chrome-trace -o trace.json
    """
    from infermeter.core.planning.plan import make_plan

    plan = make_plan(model, api_options(options), vs or [], "layers")
    measure_and_exit(plan, begin_measuring(format, output, resume, verbose))
