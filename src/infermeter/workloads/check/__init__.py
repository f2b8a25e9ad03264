"""The `check` command: whether a kernel gives the outputs of its reference, and whether it is faster."""
