"""The runtime for plain callables."""
