"""Turning the bytes of a file in any known format, as people really save it, into a record."""
