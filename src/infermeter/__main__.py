"""Runs the command line, for `python -m infermeter`."""

from infermeter.cli import main

main()
