"""Everything that touches hardware: waiting for work, timing it, and reading memory, energy and clocks."""
