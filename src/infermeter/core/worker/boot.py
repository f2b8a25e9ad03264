"""A worker's entry point, run by path in the interpreter under test.

It loads infermeter from where the controller has it, and nothing else of the controller's packages.
"""

import importlib.util
import os
import sys

OLDEST_PYTHON = (3, 9)


def main() -> None:
    """Import infermeter, and serve requests on the channel that the last argument names.

    That is a file descriptor, or `rank:ADDRESS` for a worker that torchrun has started.
    """
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("infermeter's workers need Python {}.{} or later".format(*OLDEST_PYTHON))
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    package = os.path.dirname(os.path.dirname(here))
    spec = importlib.util.spec_from_file_location("infermeter", os.path.join(package, "__init__.py"))
    assert spec and spec.loader
    sys.modules["infermeter"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["infermeter"])

    from infermeter.core.worker.server import serve

    channel = sys.argv.pop()
    if channel.startswith("rank:"):
        from infermeter.core.worker.ranks import connect

        serve(connect(channel.removeprefix("rank:")), announces_phases=False)
    serve(int(channel))


if __name__ == "__main__":
    main()
