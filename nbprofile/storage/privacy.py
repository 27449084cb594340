"""Keeps the values of `args`, `env` and `config` out of everything that is stored or shared.

A name does not tell whether a value is a secret, so every value is private unless it is plainly harmless. A mark such
as <private:3f2a9c1d> stands in its place. Marks are hashed with a key that never leaves the store: they tell runs
apart, and a guess cannot be checked against them. The values themselves stay in the memory of the process that saw
them.
"""

import hmac
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar, cast

from ..record.schema import Entry
from ..user.errors import Error
from ..worker.shared.json_types import Json, JsonView
from . import files
from .harmless import is_flag, is_harmless

# Earlier releases stored this for what they took for a secret.
_UNKNOWN = "<secret>"
_MARK = re.compile(rf"<private:[0-9a-f]{{8}}>|{_UNKNOWN}")
_ASSIGNMENT = re.compile(r"([^=]+)=([^=].*)", re.S)
_VARIABLE = re.compile(r"[A-Za-z_][\w.]{0,63}")
_PART = re.compile(r"""(?<![^{}\[\],;:="'])[^{}\[\],;:="']{5,}(?![^{}\[\],;"'])(?!["']\s*:)""")
_BEFORE_OUTPUT = re.compile(r"(?: Its output ends:|(?<=Raise `timeout`\.))\n")
_KEY_OF_PROCESS = secrets.token_bytes(32)
_VALUES: dict[str, str] = {}
_Entry = TypeVar("_Entry", bound=Entry)


def _key() -> bytes:
    path = files.home() / "private" / "key"
    with suppress(OSError, Error):
        if not path.exists():
            files.write_private(path.name, secrets.token_bytes(32))
        return path.read_bytes() or _KEY_OF_PROCESS
    return _KEY_OF_PROCESS


def keyed_digest(*texts: str) -> str:
    """A hash that is the same throughout this store, and that nobody without the store can compute."""
    return hmac.new(_key(), json.dumps(texts).encode(), "sha256").hexdigest()


def _split(word: str, is_flags_value: bool) -> tuple[str, str]:
    """The name that an argument starts with, as in --name=value or NAME=value, and its value."""
    found = _ASSIGNMENT.fullmatch(word)
    if found and (is_flag(found[1]) or (_VARIABLE.fullmatch(found[1]) and not is_flags_value)):
        return found[1], found[2]
    return "", word


def _mapped(options: Mapping[str, Any], change: Callable[[str, str], str]) -> Json:
    """The options with `change(where, value)` in place of each value of `args`, `env` and `config`."""
    changed = dict(options)
    for option in ("env", "config"):
        if option in options:
            changed[option] = {key: change(f"{key} in `{option}`", value) for key, value in options[option].items()}
    if "args" in options:
        changed["args"], words = [], options["args"]
        for number, (before, word) in enumerate(zip(["", *words], words, strict=False), 1):
            name, value = _split(word, is_flag(before))
            where = f"{name or (before if is_flag(before) else f'word {number}')} in `args`"
            changed["args"].append(word if is_flag(word) else f"{name}{'=' if name else ''}{change(where, value)}")
    return changed


def _entries(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Each value of `args`, `env` and `config`, after the words that say where it is."""
    found: list[tuple[str, str]] = []

    def collect(where: str, value: str) -> str:
        found.append((where, value))
        return value

    _mapped(options, collect)
    return found


def public_options(options: Mapping[str, Any]) -> Json:
    """Checked options, with a mark in place of each private value."""
    # The names of the run's own files are in its record anyway.
    own_files = {name for path in options.get("files", ()) for name in (path, os.path.basename(path))}

    def public(where: str, value: str) -> str:
        if is_harmless(value) or value in own_files or _MARK.fullmatch(value):
            return value
        mark = f"<private:{keyed_digest(where, value)[:8]}>"
        _VALUES[mark] = value
        return mark

    return _mapped(options, public)


def lacking(options: Mapping[str, Any]) -> list[str]:
    """Where the options hold a mark in place of a value, as in "HF_TOKEN in `env`"."""
    return [where for where, value in _entries(options) if _MARK.search(value)]


def restored(options: Mapping[str, Any]) -> Json:
    """The options with the value behind each mark. It is an error if this process has not seen one of them."""
    whole = _mapped(options, lambda where, value: _MARK.sub(lambda mark: _VALUES.get(mark[0], mark[0]), value))
    if missing := lacking(whole):
        raise Error(
            f"Private values are not stored, so these options lack {', '.join(missing)}. "
            f"Pass {'each value' if len(missing) > 1 else 'the value'} again, in place of its mark."
        )
    return whole


def without_marks(value: Any) -> Any:
    """An option's value in a form that is alike in every store. Each store has marks of its own."""
    return json.loads(_MARK.sub(_UNKNOWN, json.dumps(value)))


def marks_in(value: Any) -> list[str]:
    """The marks in an option's value, or in all options."""
    return _MARK.findall(json.dumps(value))


def _parts(value: str) -> list[str]:
    """The values within a setting such as {CPU:{CACHE_DIR:x}}. A runtime takes it apart, and quotes just one."""
    return [part for part in _PART.findall(value) if not is_harmless(part.strip())]


def _spellings(value: str, is_config: bool) -> Iterator[str]:
    """Patterns for the ways in which a message may quote a value."""
    for text in {value, repr(value)[1:-1], json.dumps(value)[1:-1], *value.splitlines()}:
        if pattern := r"\s+".join(map(re.escape, text.split())):
            # A short value may also be a part of an ordinary word. But OpenVINO runs a setting into the next word.
            yield pattern if len(text) >= (3 if is_config else 8) else rf"(?<![a-z0-9]){pattern}(?![a-z0-9])"


def replacements(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """A pattern and a mark for each private value that a runtime sees, and may quote in its messages."""
    given = {option: options[option] for option in ("env", "config", "files") if option in options}
    pairs = zip(_entries(given), _entries(public_options(given)), strict=True)
    marks = {value: mark for (_, value), (_, mark) in pairs if value != mark}
    settings = [value for value in given.get("config", {}).values() if value in marks]
    parts = {part.strip(): marks[value] for value in settings for part in _parts(value)}
    found = [
        (f"(?i){pattern}", mark)
        for value, mark in {**parts, **marks}.items()
        for pattern in _spellings(value, value in settings or value in parts)
    ]
    return sorted(found, key=lambda pair: -len(pair[0]))


def concealed(text: str, patterns: Sequence[tuple[str, str]]) -> str:
    """The text with each of the `replacements` made."""
    for pattern, mark in patterns:
        text = re.sub(pattern, mark, text)
    return text


def whole_options(record: JsonView) -> Json:
    """A record's options. Earlier releases left some variables out, and named them in `env_not_stored`."""
    options = record["options"]
    dropped = dict.fromkeys(record.get("environment", {}).get("env_not_stored", ()), _UNKNOWN)
    return {**options, "env": {**dropped, **options.get("env", {})}} if dropped else dict(options)


def split_error(error: str) -> tuple[str, str]:
    """An error, and the script's output with which earlier releases ended it."""
    message, *output = _BEFORE_OUTPUT.split(error, maxsplit=1)
    return message, "".join(output)


def _public(entry: JsonView) -> Json:
    options = whole_options(entry)
    shown, patterns = {**entry, "options": public_options(options)}, replacements(options)
    if "error" in entry:
        return {**shown, "error": concealed(split_error(entry["error"])[0], patterns)}
    shown["notes"] = [{**note, "message": concealed(note["message"], patterns)} for note in entry["notes"]]
    shown["environment"] = environment = dict(entry["environment"])
    if "output" in environment:
        environment["output"] = None
    if "properties" in environment:
        # A runtime reports a setting in its own spelling.
        marks = {key: value for key, value in shown["options"].get("config", {}).items() if _MARK.search(value)}
        environment["properties"] = {
            key: marks.get(key) or (concealed(value, patterns) if isinstance(value, str) else value)
            for key, value in environment["properties"].items()
        }
    return shown


def public(entry: _Entry) -> _Entry:
    """A run's record or a failed variant, without private values and without a script's output."""
    return cast(_Entry, _public(entry))
