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
    """The declaration of an option: how it is parsed, where it applies, and what it changes."""

    #: The kind of value, which picks the parser: `flag`, `choice`, `count`, `number`, `text`, `values` and so on.
    kind: str
    help: str
    metavar: str = ""
    choices: tuple[str, ...] = ()
    #: Its name on the command line and in Python, where that is not the field's.
    name: str = ""
    #: The parts that it applies to; an empty tuple stands for all. `SOURCE/WORKLOAD` is a source under that workload
    #: only.
    sources: tuple[str, ...] = ()
    workloads: tuple[str, ...] = ()
    runtimes: tuple[str, ...] = ()
    #: Maps each choice that only some of those runtimes support to the ones that do.
    choice_runtimes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: Another option, as `NAME` or `NAME=VALUE`, without which this one does nothing.
    needs: str = ""
    #: Whether it acts on a `torch.nn.Module`, which a factory may or may not return.
    needs_module: bool = False
    changes: tuple[Change, ...] = ()
    #: If the option changes the arithmetic, this maps its value to the coarsest type then used, such as `int8`.
    precision: Callable[[Any], str] | None = None
    #: Other options that change loading wherever this one is given.
    loads_with: tuple[str, ...] = ()
    #: The value that means the same as leaving it out.
    off: str | None = None
    #: Whether any runtime may report the value that was really used. Those named in `runtimes` always may.
    read_back: bool = False
    #: Options whose real values are read back, and which this one may legitimately change.
    steers: tuple[str, ...] = ()
    #: Whether cases of a sweep that differ in it can share a worker, as it leaves the loaded model fit for the next.
    shareable: bool = False

    @property
    def unset(self) -> Any:
        """Return the value that the option has when it is not given."""
        if self.kind in MAPPINGS:
            return {}
        if self.kind == "flag":
            return False
        return None

    @property
    def description(self) -> str:
        """Return the help text, prefixed with the runtimes that the option is for."""
        names = []
        for name in self.runtimes:
            family = name.partition("-")[0]
            if name == family or family not in self.runtimes:  # torch stands for torch-compile too
                names.append(name)
        if not names:
            return self.help
        return f"{', '.join(names)}: {self.help}"


def option(kind: str, help: str, metavar: str = "", default: Any = None, **details: Any) -> Any:
    """Return a dataclass field that declares an option. `details` are further fields of `Option`."""
    declaration = Option(kind, help, metavar, **details)
    metadata = {"option": declaration}
    if kind in MAPPINGS:
        return field(default_factory=dict, metadata=metadata)
    return field(default=declaration.unset if default is None else default, metadata=metadata)


def choice(help: str, metavar: str, choices: str, **details: Any) -> Any:
    """Return a dataclass field that declares an option with fixed values. Spaces separate them in `choices`."""
    return option("choice", help, metavar, choices=tuple(choices.split()), **details)


def declared(options_class: type) -> dict[str, Option]:
    """Return the options that a dataclass declares, by field name."""
    return {member.name: member.metadata["option"] for member in fields(options_class) if member.metadata}


# Names for the sets of parts that many options apply to.
TORCH = ("torch", "torch-compile")
RUN_WORKLOADS = ("call", "train")
#: The workloads that make one call of a whole model.
WHOLE_CALL_WORKLOADS = (*RUN_WORKLOADS, "layers")
#: The workloads that run a whole local model, by one call or token by token.
WHOLE_MODEL_WORKLOADS = (*WHOLE_CALL_WORKLOADS, "generate")
#: The workloads whose inputs are those of a forward pass. Operators take a model's options for the sake of `--from`.
FORWARD_WORKLOADS = (*WHOLE_CALL_WORKLOADS, "op")
#: All the workloads that take a local model.
MODEL_WORKLOADS = (*FORWARD_WORKLOADS, "generate")
GENERATING_WORKLOADS = ("generate", "serve")
HUB_SOURCES = ("hub",)
PRETRAINED_SOURCES = (*HUB_SOURCES, "pipeline")
#: The sources that a worker builds or opens in a process of its own.
WORKER_SOURCES = (*PRETRAINED_SOURCES, "factory", "torch_file", "onnx_file", "genai_folder", "suite", "gguf", "kernel")
#: The sources that can give a `torch.nn.Module`.
MODULE_SOURCES = (*PRETRAINED_SOURCES, "factory", "live")
#: The `changes` of an option after which two sides' outputs have no reason to agree.
CHANGES_QUESTION = ("question",)
