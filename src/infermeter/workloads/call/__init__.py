"""The workload of `infermeter run`: one call of a whole model."""
