"""Converts a torch program to JAX, by way of a graph of core ATen operators.

`capture` needs torch, and writes a `graph` as JSON beside a file of weights. `interpreter` needs only
JAX, and turns that graph into a function to jit. The operators are in one file a family.
"""
