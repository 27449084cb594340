"""PyTorch's sessions in the test's own process. Importing this does not import torch, which takes seconds."""

from contextlib import contextmanager

from nbprofile.worker.measure import timing
from nbprofile.worker.runtimes import load_backend
from nbprofile.worker.runtimes.session import Counting

# The input of modules.Net, and its rows.
SHAPE = [8, 3, 24, 24]
LAYERS = ["stem", "norm", "act", "block.heavy", "add", "act#2", "mean", "fc", "mul"]


@contextmanager
def sessions(module, folder, **options):
    """Gives a function that opens a session in this process. What a session sets in PyTorch is put back afterwards."""
    import torch

    from nbprofile.models.formats import torch_files

    saved = torch_files.save_module(module, folder / "module", False)
    variant = {**saved, "label": "m", "device": "CPU", "seed": 0, "workload": "infer", "first": False, **options}
    counting = Counting({"streams": 1, "threads": 1, "devices": ["CPU"], "requests": 1})
    call, threads = torch.nn.Module.__call__, torch.get_num_threads()
    try:
        with torch.enable_grad():
            yield lambda counted=True: load_backend("torch").open_session(variant, counting if counted else None)
    finally:
        torch.nn.Module.__call__ = call
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision("highest")


def count(session, calls=1):
    """Warm a counted session up, and return the profiler of one interval and its kernels."""
    for _ in range(3):
        made = len(timing.time_calls(session, 0, calls))
        profiler = session._recording and session._recording._profile
        session.read_counters(made)
    return profiler, session.kernels([2])
