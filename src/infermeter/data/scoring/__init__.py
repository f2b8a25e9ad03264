"""Two sides' answers to the same inputs become scores. Only one input's logits are held at a time."""
