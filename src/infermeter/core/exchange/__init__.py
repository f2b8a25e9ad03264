"""Passes data between processes, with the protocol for messages, tensor files, and the cache."""
