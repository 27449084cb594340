"""Measures variants in rounds, each in a new random order, until every one has had enough of them."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from ..protocol import Failure
from ..shared.messages import Emit, Variant
from . import stopping
from .process import Budget

# Never seeded: the same order in every job would give every job the same bias.
shuffle = random.SystemRandom().shuffle


class Participant:
    """A variant that takes part in the rounds. Without `fixed_rounds`, they go on until it is precise enough."""

    def __init__(self, index: int, variant: Variant, fixed_rounds: int | None, emit: Emit) -> None:
        self.index, self.variant, self.fixed_rounds, self.emit = index, variant, fixed_rounds, emit
        self.budget, self.failed = Budget(variant.get("timeout")), False
        # For each round, the median latency of each turn.
        self.history: list[list[float]] = []
        # The time that it spent on other work than measuring.
        self.unmeasured_s = 0.0

    def close(self) -> None:
        """End its processes."""

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        """A Failure in the block ends this variant, and the others go on."""
        try:
            yield
        except Failure as failure:
            self.failed = True
            self.close()
            self.emit({"event": "failed", "variant": self.index, "message": str(failure), "output": failure.output})


class CurrentRound(NamedTuple):
    number: int
    # How many rounds there will probably be.
    planned: int
    emit: Emit

    def progress(self, step: str, within_round: float) -> None:
        fraction = (self.number + within_round) / self.planned
        self.emit({"event": "progress", "text": f"round {self.number + 1}: {step}", "fraction": fraction})


_Some = TypeVar("_Some", bound=Participant)


def _wants_more(undecided: Sequence[Participant], rounds: int, elapsed_s: float) -> bool:
    if rounds < stopping.LEAST_ROUNDS:
        return True
    growth = (rounds + 1) / rounds
    if rounds >= stopping.MOST_ROUNDS or elapsed_s * growth > stopping.CAP_S * len(undecided):
        return False
    if any(each.budget.spent_s * growth > 0.8 * each.budget.limit_s for each in undecided):
        return False
    if len(undecided) == 1:
        return not stopping.is_tight(undecided[0].history)
    return not all(stopping.is_decided(undecided[0].history, other.history) for other in undecided[1:])


def run(
    participants: Sequence[_Some], measure: Callable[[list[_Some], CurrentRound], Iterable[_Some]], emit: Emit
) -> None:
    """`measure` does one round of those that it is given, and yields each one as soon as its part is over."""
    active, number, started = list(participants), 0, time.monotonic()

    def finish(participant: _Some) -> None:
        active.remove(participant)
        emit({"event": "finished", "variant": participant.index, "time": time.time()})

    try:
        while active:
            planned = max(number + 1, *(each.fixed_rounds or stopping.LEAST_ROUNDS for each in participants))
            order = list(active)
            shuffle(order)
            for participant in measure(order, CurrentRound(number, planned, emit)):
                if participant.failed:
                    active.remove(participant)
                elif participant.fixed_rounds == number + 1:
                    finish(participant)
            number += 1
            undecided = [each for each in active if not each.fixed_rounds]
            elapsed_s = time.monotonic() - started - sum(each.unmeasured_s for each in participants)
            if undecided and not _wants_more(undecided, number, elapsed_s):
                for participant in undecided:
                    finish(participant)
    finally:
        for participant in participants:
            participant.close()
