"""Checks a model's outputs, and condenses them so that runs can be compared without keeping them."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

import numpy as np

from ..inputs.feed import Array
from ..protocol import note
from ..shared.measurements import Fingerprint, Note, Output

_BUCKETS = 512


def problems(outputs: Mapping[str, Array]) -> list[Note]:
    remedy = "so the timings may not be those of real work. Pass real inputs as `data`"
    empty = [name for name, values in outputs.items() if values.size == 0]
    broken = [name for name, values in outputs.items() if values.dtype.kind == "f" and not np.isfinite(values).all()]
    notes = [note("empty_output", f"The output {', '.join(empty)} is empty, {remedy}.")] if empty else []
    if broken:
        message = f"The output {', '.join(broken)} is not finite (NaN or infinity), {remedy}, or a wider `precision`."
        notes.append(note("non_finite_output", message))
    return notes


def _sketch(values: Array) -> list[float] | None:
    """Sums of the values under fixed random signs. Two sketches lie about as far apart as their arrays do."""
    if values.dtype.kind in "OSU":
        # Texts that differ at all are as far apart as unrelated numbers.
        texts = (text if isinstance(text, bytes) else str(text).encode(errors="replace") for text in values.flat)
        values = np.array([zlib.crc32(text) / 2**31 - 1 for text in texts])
    if values.dtype.kind not in "fiub":
        return None
    flat, generator = values.reshape(-1), np.random.RandomState(0)
    sums = np.zeros(min(_BUCKETS, flat.size))
    for start in range(0, flat.size, _BUCKETS * 2048):
        part = flat[start : start + _BUCKETS * 2048].astype(float)
        part *= generator.randint(0, 2, part.size) * 2 - 1
        with np.errstate(invalid="ignore"):
            sums += np.pad(part, (0, -part.size % sums.size)).reshape(-1, sums.size).sum(axis=0)
    return [float(f"{value:.8g}") for value in sums] if np.isfinite(sums).all() else None


def _condense(inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> Fingerprint:
    digest = 0
    for values in inputs.values():
        digest = zlib.crc32(values.tobytes(), digest)
    condensed = [Output(name=name, size=values.size, sketch=_sketch(values)) for name, values in outputs.items()]
    return {"inputs": digest, "outputs": condensed}


def fingerprints(inputs: Mapping[str, Array], outputs: Mapping[str, Array], batch: int) -> list[Fingerprint]:
    """One for the whole batch, and one for its first sample, which runs of other batch sizes share."""
    found = [_condense(inputs, outputs)]
    if batch > 1 and all(values.shape[:1] == (batch,) for values in outputs.values()):
        first = {name: values[:1] if values.shape[:1] == (batch,) else values for name, values in inputs.items()}
        found.append(_condense(first, {name: values[:1] for name, values in outputs.items()}))
    return found
