"""The one loop, which takes the sides of a group through rounds."""
