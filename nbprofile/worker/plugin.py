"""All that a runtime from another package needs. It writes `from nbprofile.worker.plugin import ...`.

That import also works on a machine without nbprofile, since the worker registers its own copy under this name.
"""

from .inputs.feed import Array, Feed
from .inputs.shapes import Port
from .protocol import Failure
from .runtimes import Backend, attempt
from .runtimes.session import Counting, Description, Session, elapsed_ms
from .shared.measurements import RuntimeKernel
from .shared.messages import Variant
from .system.hardware import cpu_device

__all__ = [
    "Array",
    "Backend",
    "Counting",
    "Description",
    "Failure",
    "Feed",
    "Port",
    "RuntimeKernel",
    "Session",
    "Variant",
    "attempt",
    "cpu_device",
    "elapsed_ms",
]
