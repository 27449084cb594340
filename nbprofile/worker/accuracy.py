"""A classifier's answers over the data, apart from any timing."""

from __future__ import annotations

import time
import zlib

import numpy as np

from . import measure
from .arrays import pieces
from .inputs import Array, load_data
from .protocol import Failure, Json
from .session import Session

# Without labels nobody has asked for this, so it must not take long.
_UNASKED_S = 4.0
_TOP = 5


def _scores(session: Session) -> Array | None:
    """The first output that has a score per class for each sample, or else one that has a class."""
    rows = session.feed.per_call
    found = [
        values
        for values in session.outputs().values()
        if values.shape[:1] == (rows,) or (rows == 1 and values.ndim == 1)
    ]
    scored = [values for values in found if values.size > rows and values.size // rows in values.shape[rows > 1 :]]
    chosen = [values for values in scored if values.dtype.kind == "f"] or scored
    chosen = chosen or [values for values in found if values.size == rows and values.dtype.kind in "iu"]
    return chosen[0].reshape(rows, -1) if chosen else None


def _labels(variant: Json) -> Array:
    stored = load_data(variant["labels"])
    return np.concatenate(list(pieces(stored)))


def check_labels(session: Session, variant: Json) -> None:
    """After the first call, so that nothing is timed in vain."""
    scores, highest = _scores(session), int(_labels(variant).max())
    if scores is None:
        shapes = ", ".join(f"{name}{list(values.shape)}" for name, values in session.outputs().items())
        raise Failure(
            f"Accuracy needs a score per class for each sample, and the outputs are {shapes}. Leave `labels` out."
        )
    classes = scores.shape[1]
    if classes > 1 and (highest >= classes or (variant.get("class_count") or classes) != classes):
        given = f"names {variant['class_count']} classes" if variant.get("class_count") else f"goes up to {highest}"
        raise Failure(
            f"`labels` {given}, and the model scores {classes}. Give each class as its output's number, from 0."
        )


def evaluate(session: Session, variant: Json) -> Json:
    """Samples go in one shuffled order, so that any first part of them is fair, and the same in every run."""
    feed, labels = session.feed, _labels(variant) if variant.get("labels") else None
    if _scores(session) is None:
        return {}
    order, deadline = np.random.RandomState(0).permutation(feed.samples), time.monotonic() + _UNASKED_S
    classes: list[int] = []
    right = in_top = checksum = 0
    for start in range(0, len(order), feed.per_call):
        picked = order[start : start + feed.per_call]
        values = feed.of_samples(np.resize(picked, feed.per_call))
        session.bind(values)
        measure.time_calls(session, 0)
        found = _scores(session)
        if found is None:
            return {}
        scores = found[: len(picked)].astype(float)
        # A sample with a score that is not a number has no class.
        own = np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0])
        classes += own.astype(int).tolist()
        checksum = checksum or zlib.crc32(b"".join(array[:1].tobytes() for array in values.values() if array.ndim))
        if labels is not None:
            best = np.argsort(-scores, axis=1, kind="stable")[:, :_TOP]
            right += int((own == labels[picked]).sum())
            in_top += int(((best == labels[picked, None]).any(axis=1) & (own >= 0)).sum())
        elif time.monotonic() > deadline:
            break
    answers: Json = {"data": f"{feed.samples}-{checksum:x}", "classes": classes}
    if labels is not None:
        answers.update(
            accuracy=right / len(classes), accuracy_top5=in_top / len(classes) if scores.shape[1] > 1 else None
        )
    return answers
