"""Limits on the latency under load, and the search for the highest load that meets them."""
