"""Quantising a model, and telling how much of it was really quantised."""

from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.core.text.digits import rough_percent
from infermeter.errors import Unsupported

_MOST = 0.5


def all_kept(case: Case) -> Unsupported:
    return Unsupported(f"--keep-float {case.keep_float} leaves no weight to quantise. Name fewer layers.")


def with_share(case: Case, share: float) -> Setup:
    """`share` is that of the weights."""
    rest = "kept in float, " * bool(case.keep_float) + "embeddings, or layers of other types"
    message = f"Only {rough_percent(share)} of the weights were quantised. The rest are {rest}."
    return Setup(
        readings={"quantized_share": share}, findings={"partly_quantized": message} if 0 < share < _MOST else {}
    )
