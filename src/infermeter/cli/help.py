"""Prints a command's `--help` in sections, with the everyday options first."""

from __future__ import annotations

from typing import Any

from typer.core import TyperCommand

from infermeter.core.spec.options import CHANGES_QUESTION, Option, declared
from infermeter.core.spec.settings import QUALITY_RULES, Matching, Rules, SamplingSettings

#: The options that come first, in this order, for the commands that take them.
_EVERYDAY_FLAGS = (
    "--good", "--bad", "--suite", "--from", "--vs", "--data", "--goal", "--budget", "--runtime", "--device", "--dtype",
    "--quantize", "--threads", "--batch", "--seq", "--prompt-tokens", "--new-tokens", "--url", "--depth", "--set",
    "--domain", "--allow-precision", "--time", "--fail-if-slower", "--explain", "--iterations", "--details", "--save",
    "--format", "--output", "--help",
)  # fmt: skip
_ARGUMENTS = "Arguments"
_EVERYDAY = "Everyday options"
_MODEL = "The model"
_INPUTS = "Inputs and quality"
_VERDICTS = "Verdicts and gates"
_SAMPLING = "Effort"
_LOAD = "Load and servers"
_RUNTIMES = "Options of a runtime"
_PROCESS = "Code and processes"
_REST = "Output, and the rest"
_SECTION_ORDER = (_ARGUMENTS, _EVERYDAY, _MODEL, _INPUTS, _VERDICTS, _SAMPLING, _LOAD, _RUNTIMES, _PROCESS, _REST)
_FLAG_COLUMN_WIDTH = 24


class SectionedCommand(TyperCommand):
    """A command whose help sorts its many options into sections."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the help of the arguments and the options, section by section."""
        section_by_flag = _section_by_flag()
        flags_by_section: dict[str, list[str]] = {title: [] for title in _SECTION_ORDER}
        help_by_flag = {}
        for parameter in self.get_params(ctx):
            help_row = parameter.get_help_record(ctx)
            if not help_row:  # it is hidden
                continue
            flag = max(parameter.opts, key=len)
            title = section_by_flag.get(flag, _REST) if flag.startswith("-") else _ARGUMENTS
            flags_by_section[title].append(flag)
            help_by_flag[flag] = help_row
        flags_by_section[_EVERYDAY].sort(key=_EVERYDAY_FLAGS.index)

        for title, flags in flags_by_section.items():
            if flags:
                with formatter.section(title):
                    formatter.write_dl([help_by_flag[flag] for flag in flags], col_max=_FLAG_COLUMN_WIDTH)


def _section_by_flag() -> dict[str, str]:
    """Return the title of the section in which each declared or everyday option is listed."""
    from infermeter.core.spec import registry

    section_by_name = dict.fromkeys([*declared(Rules), *declared(Matching)], _VERDICTS)
    section_by_name.update(dict.fromkeys(declared(SamplingSettings), _SAMPLING))
    section_by_name.update(dict.fromkeys([*QUALITY_RULES, "all_inputs"], _INPUTS))
    for name, option in registry.options().items():
        section_by_name[name] = _section_of_case_option(name, option)
    section_by_flag = {registry.flag(name): title for name, title in section_by_name.items()}
    section_by_flag.update(dict.fromkeys(_EVERYDAY_FLAGS, _EVERYDAY))
    return section_by_flag


def _section_of_case_option(name: str, option: Option) -> str:
    """Return the title of the section for a case option, going by what it declares."""
    # An option such as --batch changes the outputs, and yet leaves the loaded model as it is.
    is_input_size = option.changes == CHANGES_QUESTION and (option.shareable or name == "prompts")
    if option.needs == "data" or name == "calibration" or is_input_size:
        return _INPUTS
    if option.workloads and set(option.workloads) <= {"queue", "serve"}:
        return _LOAD
    if option.runtimes:
        return _RUNTIMES
    if "process" in option.changes or option.workloads == ("program",):
        return _PROCESS
    return _MODEL
