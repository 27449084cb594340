"""The worker's entry point: `python __main__.py FOLDER` does the job that FOLDER/request.json describes."""

import importlib
import importlib.util
import os
import sys

_PACKAGE = "nbprofile_worker"


def _main() -> None:
    # Runtimes read these when they are imported. Set here, they also hold where no variable is inherited.
    for switch in ("OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
        os.environ[switch] = "1"

    # This folder is loaded as a package of its own: its parent may be absent, and its modules must hide no others.
    here = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != here]
    spec = importlib.util.spec_from_file_location(_PACKAGE, os.path.join(here, "__init__.py"))
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)

    if sys.argv[1] == "--child" and "OPENBLAS_NUM_THREADS" not in os.environ:
        # numpy would start a thread per core, and they would spin. Only its import reads this.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]

    role, arguments = ("child", sys.argv[2:]) if sys.argv[1] == "--child" else ("supervisor", sys.argv[1:])
    importlib.import_module(f"{_PACKAGE}.{role}").main(*arguments)


if __name__ == "__main__":
    _main()
