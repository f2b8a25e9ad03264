"""What a plug-in may import. It loads no framework, so a plug-in's declaration can be read anywhere."""

from infermeter.core.spec.candidates import Candidate, Situation
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact, Samples, Wanted
from infermeter.core.spec.metrics import MetricKind
from infermeter.core.spec.options import Option
from infermeter.core.spec.parts import Runtime, Workload
from infermeter.core.spec.setup import Setup
from infermeter.core.worker.sampler import Sampler
from infermeter.devices.device import Device
from infermeter.errors import Unsupported, UsageError
from infermeter.runtimes.decoder import Decoder, Engine
from infermeter.runtimes.runner import Runner, tensor_inputs
from infermeter.sources.program import Program
from infermeter.workloads.interface import Prepared

__all__ = [
    "Artifact",
    "Candidate",
    "Case",
    "Decoder",
    "Device",
    "Engine",
    "MetricKind",
    "Option",
    "Prepared",
    "Program",
    "Runner",
    "Runtime",
    "Sampler",
    "Samples",
    "Setup",
    "Situation",
    "Unsupported",
    "UsageError",
    "Wanted",
    "Workload",
    "tensor_inputs",
]
