"""Real inputs, from the rows that `sources.data` has sampled to the batches that a model is called on.

`choosing` finds the model's task, `rows` finds the input and the label in each row, `encoding` has the task prepare
them, `store` keeps them on disk, and `batches` makes calls of them.
"""
