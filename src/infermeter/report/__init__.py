"""Turns a record into a page of lines, tables and charts, which the formats then draw.

`view.py` assembles the page. `workload.py` is the interface through which each workload adds its own parts.
"""
