"""Where models and data come from. `declarations.py` lists the sources of models."""
