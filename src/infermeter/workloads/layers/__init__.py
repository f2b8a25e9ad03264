"""The workload of `infermeter layers`: a model's time, layer by layer."""
