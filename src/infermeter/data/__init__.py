"""Real inputs, from the rows that `sources.data` has sampled to the scores of a model's answers.

`encoding` prepares the rows for a model, `store` keeps them on disk, `batches` makes calls of them, and `scoring`
compares what two sides answer.
"""
