"""The workload of `infermeter generate`: a language model that generates tokens."""
