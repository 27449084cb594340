"""%%nbprofile: records what a cell's own code does."""

import ast
import os
import secrets
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display

from ..api.run import Run
from ..dispatch.script_records import script_parts
from ..storage import files, privacy, store
from ..user.errors import Error
from ..version import VERSION
from ..worker import capture
from ..worker.system import hardware

_TELEMETRY = ("OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")


def as_script(shell: InteractiveShell, cell: str) -> Path:
    if "get_ipython()" in shell.transform_cell(cell):
        raise Error("A cell that runs as a script can hold no magics or ! commands. Write it in plain Python.")
    # Its path goes into exports, and a plain hash would let a guess at a password in the cell be checked.
    folder = files.folder("cells") / privacy.keyed_digest("cell", cell)[:12]
    with files.writing(folder):
        folder.mkdir(exist_ok=True)
    files.write(folder / "cell.py", cell.encode())
    return folder / "cell.py"


def record_cell(shell: InteractiveShell, cell: str, name: str | None) -> Run:
    """Run it in the kernel, where its variables stay."""
    __tracebackhide__ = True
    source = shell.transform_cell(cell)
    if shell.should_run_async(cell, transformed_cell=source):
        raise Error("A cell with a top-level `await` cannot be profiled. Put that line in another cell.")
    filename = shell.compile.cache(source, shell.execution_count, raw_code=cell)
    tree = ast.parse(source, filename)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    code = compile(tree, filename, "exec")
    # As in any cell, the value of a last expression is shown.
    shown = compile(ast.Expression(last.value) if isinstance(last, ast.Expr) else "None", filename, "eval")
    for switch in _TELEMETRY:
        os.environ.setdefault(switch, "1")
    with tempfile.TemporaryDirectory(dir=files.folder("jobs")) as scratch:
        recorder = capture.Recorder(scratch)
        recorder.start()
        started, cpu_started = time.perf_counter(), time.process_time()
        try:
            exec(code, shell.user_global_ns, shell.user_ns)
            value = eval(shown, shell.user_global_ns, shell.user_ns)
            times = {
                "wall_ms": (time.perf_counter() - started) * 1e3 - recorder.own_ms,
                "cpu_time_ms": (time.process_time() - cpu_started) * 1e3 - recorder.own_cpu_ms,
            }
        finally:
            captured = recorder.stop()
    if value is not None and not source.rstrip().endswith(";"):
        display(value)
    if not captured["notes"]:
        captured["notes"] = [
            {
                "kind": "not_captured",
                "message": "The cell ran no model through OpenVINO, ONNX Runtime, PyTorch or a Keras fit.",
            }
        ]
    # The kernel's peak of memory may be from any earlier cell.
    parts = script_parts(
        [{**times, **captured, "company": secrets.token_hex(4), "peak_memory_mb": None, "output": None}]
    )
    unknown = dict.fromkeys(("device", "batch", "streams", "threads"))
    run = Run(
        {
            **parts,
            "id": secrets.token_hex(4),
            "name": name or "cell",
            "named": name is not None,
            "created": datetime.now(UTC).isoformat(timespec="microseconds"),
            "options": {},
            "settings": {"model": "cell", "machine": "local", **unknown, **parts["settings"]},
            "environment": {**hardware.describe(), "nbprofile_version": VERSION},
        }
    )
    try:
        store.save(run)
    except Error as error:
        error.result = run
        raise
    return run
