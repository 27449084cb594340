"""The profiler's events as trees, in which an event's children are those that ran within it on its thread."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .spans import Event


class Tree(NamedTuple):
    event: Event
    children: list[Tree]

    def walk(self) -> Iterator[Event]:
        yield self.event
        for child in self.children:
            yield from child.walk()

    def holds(self, *prefixes: str) -> bool:
        """Whether the name of an event within it starts so."""
        return any(event.name.startswith(prefixes) for child in self.children for event in child.walk())

    def split(self, is_part: Callable[[Tree], bool]) -> tuple[list[Tree], Tree]:
        """Its outermost parts of a kind, and what is left of it without them and their time."""
        parts, kept = [], []
        for child in self.children:
            inner, rest = ([child], None) if is_part(child) else child.split(is_part)
            parts += inner
            kept += [rest] if rest else []
        end_ns = self.event.end_ns - sum(part.event.time_ns for part in parts)
        return parts, Tree(self.event._replace(end_ns=end_ns), kept) if parts else self

    def main_operation(self) -> Event:
        """The innermost operation that holds most of its time."""
        tree = self
        while tree.children:
            longest = max(tree.children, key=lambda child: child.event.time_ns)
            if tree.event.name.startswith("aten::") and 2 * longest.event.time_ns < tree.event.time_ns:
                break
            tree = longest
        return tree.event


def trees(events: Sequence[Event]) -> list[Tree]:
    roots: list[Tree] = []
    stacks: dict[int, list[Tree]] = defaultdict(list)
    for event in sorted(events, key=lambda event: (event.start_ns, -event.end_ns)):
        stack, tree = stacks[event.thread], Tree(event, [])
        while stack and stack[-1].event.end_ns <= event.start_ns:
            stack.pop()
        (stack[-1].children if stack else roots).append(tree)
        stack.append(tree)
    return roots
