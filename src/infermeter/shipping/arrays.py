"""The script's inputs where they are the model's own arguments: of a factory, a live module or an `.onnx` file."""

from __future__ import annotations

import copy
from itertools import islice
from typing import Any

from infermeter.core.building.program import Built
from infermeter.core.exchange.tensors import as_tensor, map_tensors
from infermeter.runtimes.runner import on_inputs, tensor_inputs
from infermeter.shipping.script import OUTPUTS_AS_THEY_ARE, Front, Piece
from infermeter.shipping.signature import input_names
from infermeter.sources.program import Program

_TRIED_CALLS = 4
_IMPORTS = ("from collections.abc import Mapping", "from itertools import groupby")
_SOURCE = '''
def named(arguments):
    """An input is one array, a tuple of the model's tensor arguments, or a dict of them."""
    if not isinstance(arguments, Mapping):
        several = isinstance(arguments, tuple) or len(INPUTS) > 1
        values = list(arguments) if several else [arguments]
        arguments = dict(zip(INPUTS, values)) if len(values) == len(INPUTS) else {}
    if INPUTS.keys() - arguments.keys():
        raise ValueError(f"Each input must hold {list(INPUTS)}.")
    return {name: np.asarray(arguments[name], declared["dtype"]) for name, declared in INPUTS.items()}


def batches(inputs):
    """Inputs that lack the batch axis are stacked while they have one shape. Any other is a call of its own."""
    shapes = [[array.shape for array in named(each).values()] for each in inputs]
    for own, places in groupby(range(len(inputs)), shapes.__getitem__):
        if all(len(shape) < declared["axes"] for shape, declared in zip(own, INPUTS.values())):
            yield from in_batches(list(places))
        else:
            yield from ([place] for place in places)


def load_preparation():
    def prepare(inputs):
        rows = list(map(named, inputs))
        return {
            name: first if first.ndim == INPUTS[name]["axes"] else np.stack([row[name] for row in rows])
            for name, first in rows[0].items()
        }

    return prepare
'''


def arrays_of(program: Program) -> dict[str, Any]:
    """As the script takes them. NumPy itself has no bfloat16."""
    found = (as_tensor(value).numpy() for value in tensor_inputs(program).values())
    plain = (each.astype("float32") if each.dtype.name == "bfloat16" else each.copy() for each in found)
    return dict(zip(input_names(program), plain))


def front(built: Built) -> Front:
    program = built.program
    example = arrays_of(program)
    declared = {name: {"dtype": each.dtype.name, "axes": each.ndim} for name, each in example.items()}
    leading = {each.shape[:1] for each in example.values()}
    # Only inputs that agree on their first axis can be taken for a batch.
    (batch,) = leading.pop() if len(leading) == 1 and () not in leading else (1,)
    calls = list(islice(program.sequence, _TRIED_CALLS)) or [(program.args, program.kwargs)]
    # A model may write into its inputs.
    calls = [map_tensors(each, copy.deepcopy) for each in calls]
    trials = [([arrays_of(on_inputs(program, each))], each) for each in calls]
    script = Piece(_SOURCE, _IMPORTS, {"INPUTS": declared, "BATCH": batch})
    rows = (
        [{name: each[at] for name, each in given.items()} for (given,), _ in trials for at in range(batch)]
        if batch > 1
        else []
    )
    return Front("arrays", [script, OUTPUTS_AS_THEY_ARE], program, trials, rows * (built.case.instances or 1))
