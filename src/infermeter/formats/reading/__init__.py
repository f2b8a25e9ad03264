"""From the bytes of a file in any known format, as people really have it, to a record."""
