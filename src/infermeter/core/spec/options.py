"""How an option is declared. The command line, Python, `--vs` and the reference are all made from this."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

#: What an option can change:
#: `question`, the inputs or the weights, so that outputs have no reason to agree;
#: `work`, what is asked of the model, though outputs should still agree;
#: `loading`, the loaded model, so that cases which differ in it share no load;
#: `process`, how a worker is started; `code`, which version of the user's code runs.
Change = Literal["question", "work", "loading", "process", "code"]
#: The kinds of option that hold NAME=VALUE pairs.
MAPPINGS = ("values", "texts", "limits", "statistics")


@dataclass(frozen=True)
class Option:
    #: It picks the parser: `flag`, `choice`, `count`, `number`, `text`, `values` and so on.
    kind: str
    help: str
    metavar: str = ""
    choices: tuple[str, ...] = ()
    #: Its name on the command line and in Python, where that is not the field's.
    name: str = ""
    #: The parts that it applies to; none stands for all. `SOURCE/WORKLOAD` is a source under that workload only.
    sources: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()
    #: The runtimes of those choices that only some of them have.
    choice_runtimes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: Another option, as `NAME` or `NAME=VALUE`, without which this one does nothing.
    needs: str = ""
    #: Whether it acts on a `torch.nn.Module`, which a factory may or may not return.
    needs_module: bool = False
    changes: tuple[Change, ...] = ()
    #: Of an option that changes the arithmetic: its value to the coarsest type that is then used, such as `int8`.
    precision: Callable[[Any], str] | None = None
    #: Other options that change loading wherever this one is given.
    loads_with: tuple[str, ...] = ()
    #: The value that means the same as leaving it out.
    off: str | None = None
    #: Whether any runtime may tell the value that was really used. One that it names among `runtimes` always may.
    read_back: bool = False
    #: Options that are read back, and that this one may rightly change.
    steers: tuple[str, ...] = ()
    #: Whether it leaves a loaded model as the next shape of a sweep needs it, so that both can share a worker.
    shareable: bool = False

    @property
    def unset(self) -> Any:
        return {} if self.kind in MAPPINGS else False if self.kind == "flag" else None

    @property
    def description(self) -> str:
        """Its help, after the runtimes that it is for."""
        names = [name for name in self.runtimes if name.partition("-")[0] not in set(self.runtimes) - {name}]
        return f"{', '.join(names)}: {self.help}" if names else self.help


def option(kind: str, help: str, metavar: str = "", default: Any = None, **details: Any) -> Any:
    """A dataclass field that is an option."""
    made = Option(kind, help, metavar, **details)
    if kind in MAPPINGS:
        return field(default_factory=dict, metadata={"option": made})
    return field(default=made.unset if default is None else default, metadata={"option": made})


def choice(help: str, metavar: str, choices: str, **details: Any) -> Any:
    return option("choice", help, metavar, choices=tuple(choices.split()), **details)


def declared(holder: type) -> dict[str, Option]:
    """Field name to option."""
    return {each.name: each.metadata["option"] for each in fields(holder) if each.metadata}


# Names for the sets of parts that many options apply to.
TORCH = ("torch", "torch-compile")
RUN = ("call", "train")
WHOLE = (*RUN, "layers")
ADAPTED = (*WHOLE, "generate")
# Operators take a model's options for the sake of --from.
FORWARD = (*WHOLE, "op")
MODELS = (*FORWARD, "generate")
GENERATING = ("generate", "serve")
HUB = ("hub",)
PRETRAINED = (*HUB, "pipeline")
#: The sources that a worker builds or opens in a process of its own.
BUILT = (*PRETRAINED, "factory", "torch_file", "onnx_file", "genai_folder", "suite", "gguf")
MODULES = (*PRETRAINED, "factory", "live")
QUESTION = ("question",)
