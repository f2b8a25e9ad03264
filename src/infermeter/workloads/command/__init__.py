"""The workload of `--command`: one run of a whole program."""
