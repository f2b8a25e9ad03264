"""The host: its clock, its memory, its processes and its energy counters."""
