"""Formats values for people, decodes text files, and hides secrets and private words in what is stored."""
