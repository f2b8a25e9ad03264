"""Real inputs. `reading` samples rows, `encoding` prepares them for a model, and `store` keeps them on disk.

`batches` then makes calls of them, and `scoring` compares what two sides answer.
"""
