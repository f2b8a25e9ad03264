"""Quantising a model, and telling how much of it was really quantised."""
