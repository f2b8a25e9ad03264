"""Which layers stay in float, from rows such as `layers` gives."""

from infermeter.core.spec.record import Metric, Result
from infermeter.search.tuning.float_layers import float_layer_sets, quantized_layers


def layer(path, error, milliseconds=None, parameters=1000):
    """Return a layer's rows in float and in int8, which halves its time. A fused layer has no time."""
    float_metrics = {"latency": Metric(milliseconds, "s"), "parameters": Metric(parameters, "")}
    int8_metrics = {"latency": Metric(milliseconds and milliseconds / 2, "s"), "own_error": Metric(error, "")}
    sides = enumerate((float_metrics, int8_metrics))
    return [Result(path, "layer", path, {"layer": path}, "ok", metrics, side=side) for side, metrics in sides]


def test_fused_layers_do_not_count_as_free_to_keep_in_float():
    rows = [row for number in range(18) for row in layer(f"fused.{number}", 0.01)] + layer("culprit", 0.3, 2)
    assert float_layer_sets(quantized_layers(rows, "latency")) == [["culprit"]]


def test_for_memory_a_quick_but_large_layer_stays_quantised():
    rows = layer("embeddings", 0.1, 0.01, parameters=10**7) + layer("head", 0.11, 5) + layer("other", 0.001, 5)
    assert float_layer_sets(quantized_layers(rows, "latency"))[0][0] == "embeddings"
    assert float_layer_sets(quantized_layers(rows, "memory"))[0] == ["head"]
