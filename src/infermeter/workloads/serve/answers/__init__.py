"""Compares the answers of language models and servers: across sides, and under load against alone."""
