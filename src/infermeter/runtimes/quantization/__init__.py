"""Quantising a model, and telling how much of it was really quantised."""

from infermeter.spec.messages import Setup
from infermeter.text.digits import rough_percent

_MOST = 0.5


def with_share(share: float) -> Setup:
    """`share` is that of the weights."""
    message = (
        f"Only {rough_percent(share)} of the weights were quantised. The rest are embeddings, or layers of other types."
    )
    return Setup(
        readings={"quantized_share": share}, findings={"partly_quantized": message} if 0 < share < _MOST else {}
    )
