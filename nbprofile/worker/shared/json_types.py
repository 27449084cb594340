"""Data that has no declared form."""

from collections.abc import Mapping
from typing import Any

Json = dict[str, Any]
# The same, for a function that only reads it. Every TypedDict is one.
JsonView = Mapping[str, Any]
