"""The optional fields of the Profile tab."""

import re
from collections.abc import Callable
from typing import Any

import ipywidgets

from ...record.errors import Error
from ...record.options import OPTIONS, with_batch
from . import parts

# Each option's example.
_LISTS = {"batch": "1, 8", "streams": "1, 2, 4", "precision": "fp32, int8"}
_EFFORT = {"seconds": "until precise", "rounds": "until precise"}
_DATA = {
    "data": "a folder of images, or a .npy or .npz file",
    "labels": "subfolders, or a text, CSV or .npy file",
    "preprocess": "mean=127.5 scale=127.5, or imagenet",
}


def _value(option: str, text: str) -> Any:
    if option in _LISTS:
        values = [OPTIONS[option].check(word) for word in re.findall(r"[^\s,;\[\]]+", text)]
        return values if len(values) > 1 else next(iter(values), None)
    if option in ("data", "labels"):
        OPTIONS[option].check(text)
        return text
    # Where there can be only one number, a comma is a decimal one.
    return OPTIONS[option].check(
        re.sub(r",\s+", ",", text).split() if option == "preprocess" else text.replace(",", ".")
    )


def _limit(field: Any) -> float | None:
    text = field.value.strip().replace(",", ".")
    try:
        number = float(text.removesuffix("ms").removesuffix("%")) if text else None
    except ValueError:
        raise Error(f'{field.description} cannot be "{field.value}". Type a number.') from None
    return number / 100 if number and field.description == "Accuracy" and (number > 1 or "%" in text) else number


class Settings(ipywidgets.VBox):
    def __init__(self, changed: Callable[[], object], tune: Any) -> None:
        self._typed = {
            name: parts.typed(name.title(), example, changed) for name, example in {**_LISTS, **_EFFORT}.items()
        }
        self._typed.update(
            {name: parts.typed("", example, changed).add_class("nbp-wide") for name, example in _DATA.items()}
        )
        self._limits = {
            "max_latency_ms": parts.typed("Latency", "at most, in ms", changed),
            "min_accuracy": parts.typed("Accuracy", "at least, in %", changed),
        }

        def line(label: str, *children: Any) -> Any:
            return parts.field(label, parts.row(*children).add_class("nbp-lists"))

        more = parts.hidden(
            parts.column(
                line("Effort", *(self._typed[name] for name in _EFFORT)),
                *(parts.field(name.title(), self._typed[name]) for name in _DATA),
                line("Limits", *self._limits.values(), tune),
            )
        )
        unfold = parts.tick("Data, accuracy and tuning", False, lambda: parts.set_shown(more, unfold.value))
        lists = parts.field(
            "Optional", parts.row(*(self._typed[name] for name in _LISTS)).add_class("nbp-lists"), unfold
        )
        super().__init__([lists, more], _dom_classes=["nbp-column"])

    def options(self, shapes: Any, for_tuning: bool) -> dict[str, Any]:
        found: dict[str, Any] = {"shapes": shapes}
        for name, field in self._typed.items():
            try:
                found[name] = _value(name, field.value.strip()) if field.value.strip() else None
            except ValueError as error:
                raise Error(f'{name.title()} cannot be "{field.value}". {error}') from None
        if for_tuning:
            found.update({name: _limit(field) for name, field in self._limits.items()})
        elif shapes and (batch := found.pop("batch")):
            found["shapes"] = (
                [with_batch(shapes, size) for size in batch] if isinstance(batch, list) else with_batch(shapes, batch)
            )
        return {name: value for name, value in found.items() if value is not None}

    @property
    def has_limits(self) -> bool:
        return any(field.value.strip() for field in self._limits.values())
