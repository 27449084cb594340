"""PyTorch's sessions in the test's own process."""

from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from nbprofile.models.formats import torch_files
from nbprofile.worker.runtimes.torch import open_session


@contextmanager
def sessions(module, folder, **options):
    """Gives a function that opens a session in this process. What a session sets in PyTorch is put back afterwards."""
    variant = {**torch_files.save_module(module, folder / "module", False), "label": "m", "device": "CPU", "seed": 0}
    call, threads = nn.Module.__call__, torch.get_num_threads()
    try:
        with torch.enable_grad():
            yield partial(open_session, {**variant, "first": False, **options})
    finally:
        nn.Module.__call__ = call
        torch.set_num_threads(threads)
