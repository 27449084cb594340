"""Mends the JSON of profilers that write their traces by joining strings.

PyTorch leaves the backslashes of Windows paths and the quotes in a frame's name as they are. ONNX Runtime does the same
with a node's name, and puts a comma before the end of a list of shapes whose last value is no tensor.
"""

from __future__ import annotations

import json
import re

_SOUND_STRING = r'(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"\s*(?:,\s*"[\w ]+"\s*:|\}\s*[,}\]])'
_NEXT_KEY = r'"(?:ph|cat|pid|tid|ts|dur|args)"\s*:'
# A name ends before the event's next key. It never holds one, so that a damaged event cannot swallow its neighbour.
_RAW_NAME = re.compile(
    rf'("name"\s*:\s*)"(?!{_SOUND_STRING})((?:(?!{_NEXT_KEY}).){{0,10000}}?)"(?=\s*,\s*{_NEXT_KEY})', re.DOTALL
)
_BACKSLASH = re.compile(r'\\\\|\\(?=[^"/bfnrtu]|u(?![0-9a-fA-F]{4}).{4})', re.DOTALL)
_LAST_COMMA = re.compile(r"\},(?=\])")


def mended(text: str) -> str:
    """The text as valid JSON. It may end within an event, and mending it again changes nothing."""
    text = _RAW_NAME.sub(lambda found: found[1] + json.dumps(found[2]), text)
    return _LAST_COMMA.sub("}", _BACKSLASH.sub(r"\\\\", text))
