"""The workload of `--train`: one training step."""
