"""`infermeter tune`: the search for the fastest configuration that is still correct."""
