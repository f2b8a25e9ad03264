"""What a plug-in may import. It loads no framework, so a plug-in's declaration can be read anywhere."""

from infermeter.errors import Unsupported, UsageError
from infermeter.models import Program
from infermeter.runtimes import Artifact, Runner, Samples, Setup, Wanted, tensor_inputs
from infermeter.runtimes.decoders import Decoder
from infermeter.spec.candidates import Candidate, Situation
from infermeter.spec.case import Case
from infermeter.spec.metrics import MetricKind
from infermeter.spec.options import Option
from infermeter.spec.parts import Runtime, Workload

__all__ = [
    "Artifact", "Candidate", "Case", "Decoder", "MetricKind", "Option", "Program", "Runner", "Runtime", "Samples",
    "Setup", "Situation", "Unsupported", "UsageError", "Wanted", "Workload", "tensor_inputs",
]  # fmt: skip
