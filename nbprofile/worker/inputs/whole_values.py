"""Tells the arrays of `data` that hold samples from those that are an input's whole value, the same in every call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..protocol import Failure
from ..shared.messages import Variant
from .shapes import Given, Port, by_port, show

Shape = tuple[int, ...]


def _may_be_whole(port: Port, shape: Shape, batch_names: set[str]) -> bool:
    """Whether it has just the input's fixed shape, or is a vector for an input whose length is not the batch."""
    if port.dims is not None and list(shape) == port.dims:
        return len(shape) == 1 or shape[0] > 1
    dims = [""] if port.dims is None else port.dims
    return len(shape) == len(dims) == 1 and isinstance(dims[0], str) and dims[0] not in batch_names


def _whole_arrays(ports: Sequence[Port], arrays: Mapping[str, Shape]) -> list[Port]:
    leading = [port.dims[0] for port in ports if port.dims and len(port.dims) > 1]
    batch_names = {dim for dim in leading if isinstance(dim, str) and dim}
    doubtful = [port for port in ports if port.name in arrays and _may_be_whole(port, arrays[port.name], batch_names)]
    counts = [shape[0] for name, shape in arrays.items() if name not in {port.name for port in doubtful}]
    # Columns of one length, for all inputs, are a table.
    is_table = len(arrays) == len(ports) and len({shape[0] for shape in arrays.values()}) == 1

    def holds_samples(port: Port) -> bool:
        length, is_fixed = arrays[port.name][0], list(arrays[port.name]) == port.dims
        if is_fixed and leading[:1] != [length]:
            return False
        return is_table or length in counts or (not counts and len(arrays[port.name]) > 1)

    return [port for port in doubtful if len(ports) > 1 and not holds_samples(port)]


def split(ports: Sequence[Port], variant: Variant, data_shapes: Mapping[str, Shape]) -> Given:
    chosen = by_port(variant.get("shapes"), ports, "shapes")
    ports = [port._replace(dims=chosen.get(port.name, port.dims)) for port in ports]
    scalars = [port for port in ports if data_shapes.get(port.name) == ()]
    for port in (port for port in scalars if len(port.dims or ()) > 1 and set(port.dims or ()) != {1}):
        raise Failure(f"The data for {port.name} is a single value, but the input is {show(port)}. Pass an array.")
    arrays = {name: shape for name, shape in data_shapes.items() if shape}
    whole = _whole_arrays(ports, arrays)
    sampled = {name: shape for name, shape in arrays.items() if name not in {port.name for port in whole}}
    counts = {name: shape[0] for name, shape in sampled.items()}
    if len(set(counts.values()) - {1}) > 1:
        raise Failure(
            f"The arrays in `data` have different numbers of samples: {counts}. Make their first axes equal, or give "
            "the shape of one that is the same for all samples in `shapes`."
        )
    # A list of indices of any length, as an EmbeddingBag takes, belongs to all of the samples together.
    is_one_call = any(
        port.dtype.kind in "iu" and arrays[port.name][0] > 1 and list(arrays[port.name]) != port.dims for port in whole
    )
    usual_batch = max(counts.values(), default=1) if is_one_call else 1
    return Given(sampled, {port.name: data_shapes[port.name] for port in (*scalars, *whole)}, usual_batch)
