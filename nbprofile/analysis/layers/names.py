"""What the names that runtimes give to kernels tell about the model's layers."""

import re

from ...record.schema import Kernel
from ...worker.shared.operations import family_of, is_heavy

# The number differs from process to process, but the order of the numbers does not.
GENERATED = re.compile(r"([A-Z][A-Za-z0-9]*)_(\d{1,12})((?:[_/].*)?)")
_SEPARATOR = re.compile(r"[/_.:]")


def leaders_of(kernel: Kernel) -> list[str]:
    """The layers of a kernel's own kind. OpenVINO may run two convolutions as one, and lists both."""
    names = kernel["sources"]
    if is_heavy(family_of(kernel)) and kernel["name"].startswith("Multiply_"):
        return [name for name in names if name.startswith("Multiply_")] or names[:1]
    return [name for name in names if kernel["op"] in name][:1] or names[:1]


def stems_of(name: str) -> list[str]:
    """The name's beginnings, longest first, since runtimes add to names: "relu.out_nchwc", "conv/WithoutBiases"."""
    return [name[: separator.start()] for separator in reversed(list(_SEPARATOR.finditer(name[:2000])))]
