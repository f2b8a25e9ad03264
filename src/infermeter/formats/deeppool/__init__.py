"""Reading and writing DeepPool's layer profiles.

A file has a section for each batch size. A section has a row for each call of a layer, and then a total. After the
layer's key, a row has these figures:

- in layout A, the mean and three percentiles in milliseconds;
- in layout B, the mean four times;
- in layout C, only the mean;
- in layout D, the mean, and then the forward and the backward time in microseconds.
"""

FORMAT = "deeppool"
#: These are our names for the two parts of a time in layout D.
PASS_METRICS = ("forward_latency", "backward_latency")


def is_header(line: str) -> bool:
    """Return whether a line is the header of layout A, which otherwise looks like a comment."""
    return line.lower().startswith("#config")
