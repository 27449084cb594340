"""One model with one checked set of options."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import Error, did_you_mean
from .options import OPTIONS

DEFAULT_MODEL = "demo:resnet18"
_DEFAULTS = {"device": "CPU", "runtime": "openvino", "on": "local", "seed": 0}

_SECRET_NAME = re.compile(r"token(?!izer)|secret|passw|passphrase|credential|auth|cookie|private|(key|pwd|pass)s?(_|$)", re.I)
_SECRET_VALUE = re.compile(r"://[^/\s]+@|^(hf_|gh[pousr]_|github_pat_|sk-|xox.-|AKIA|eyJ|Bearer )\S{8}|-----BEGIN")


@dataclass(frozen=True)
class Request:
    model: Any
    options: Mapping[str, Any]

    def public_env(self) -> dict[str, str]:
        """`env` without the values that look like secrets."""
        env = self.options.get("env", {})
        return {key: value for key, value in env.items() if not (_SECRET_NAME.search(key) or _SECRET_VALUE.search(value))}


def _check(name: str, value: Any) -> Any:
    option = OPTIONS[name]
    try:
        return option.check(value)
    except ValueError as error:
        shown = f"`{name}`" if option.private else f"{name}={reprlib.repr(value)}"
        raise Error(f"{shown} cannot be used. {error}") from None


def make_request(model: Any, given: Mapping[str, Any]) -> Request:
    for name in given:
        if name not in OPTIONS:
            raise Error(f'There is no option "{name}".{did_you_mean(name, OPTIONS)} The options: {", ".join(OPTIONS)}.')
    options = {**_DEFAULTS, **{name: _check(name, value) for name, value in given.items() if value is not None}}
    options = {name: value for name, value in options.items() if not (isinstance(value, list | dict) and not value)}
    if options.get("timeout", float("inf")) <= options.get("seconds", 0):
        raise Error(f"seconds={options['seconds']:g} cannot end within timeout={options['timeout']:g}. Raise `timeout`.")
    return Request(DEFAULT_MODEL if model is None else model, options)
