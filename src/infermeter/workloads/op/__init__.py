"""The workload of `infermeter ops`: one operator at a time."""
