"""Worker processes: where they run, how they are made cheaply, and how they end."""
