"""Searches. Each only makes plans and reads their results."""
