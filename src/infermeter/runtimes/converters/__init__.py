"""Exports of torch programs that several runtimes share."""
