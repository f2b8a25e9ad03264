"""Meters. One that cannot measure raises `Unavailable`, which says why."""


class Unavailable(Exception):
    """The message is the reason, with a remedy where there is one."""
