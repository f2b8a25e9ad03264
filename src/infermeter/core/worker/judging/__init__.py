"""The worker's half of the quality pass. The baseline writes its answers down, and a candidate scores its own."""
