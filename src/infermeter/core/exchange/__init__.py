"""How data passes between processes: the protocol for messages, tensor files, and the cache."""
