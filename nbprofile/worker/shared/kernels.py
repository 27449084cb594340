"""Makes kernels."""

from __future__ import annotations

from .measurements import RuntimeKernel


def new_kernel(
    name: str, op: str, device: str | None, origins: list[str], time_ms: float | None = None, inserted: bool = False
) -> RuntimeKernel:
    """A kernel that reads from no other, and whose implementation, precision and time on the host are unknown."""
    return RuntimeKernel(
        name=name,
        op=op,
        device=device,
        origins=origins,
        time_ms=time_ms,
        inserted=inserted,
        kernel=None,
        precision=None,
        host_ms=None,
        reads=[],
    )
