"""trtexec's --exportProfile: a count of runs, and then each engine layer's times."""

import re

import msgspec

from ..worker.shared.json_types import Json
from ..worker.shared.operations import family, prominence
from .cells import amount
from .profile import Profile, kernel
from .source import Source, Unreadable

_REFORMAT = re.compile(r"Reformatting CopyNode for \w+ Tensor \d+ to (.+)|(.+) (?:in|out)put reformatter \d+")
# TensorRT joins the names of the layers that it fuses, and wraps pointwise ones.
_JOINS = re.compile(r" \+ | \|\| |PWN\(|, |\)+(?=$|,| \+ | \|\| )")
# The file has no op types, but exporters put them in names: Conv_12, /layer1/conv1/Conv.
_OP = re.compile(r"(?:^|/|node_)([A-Z][A-Za-z0-9]+)(?:_\d+)?$")


class _Entry(msgspec.Struct, rename="camel"):
    name: str | None = None
    average_ms: float | None = None
    percentage: float | None = None
    count: int | None = None


def _kernel(name: str, time_ms: float) -> Json:
    reformat = _REFORMAT.fullmatch(name)
    pieces = _JOINS.split((reformat[1] or reformat[2]) if reformat else name)
    sources = list(dict.fromkeys(filter(None, pieces)))
    ops = {found[1]: source for source in reversed(sources) if (found := _OP.search(source))}
    op = max(reversed(ops), key=prominence, default="unknown")
    if reformat:
        served = [ops[op]] if ops else sources[:1]
        return kernel(name, "Reformat", time_ms, device="GPU", family=family(op), sources=served, inserted=True)
    return kernel(name, op, time_ms, device="GPU", sources=sources)


def read(source: Source) -> Profile:
    entries = msgspec.convert(source.document(), list[_Entry], strict=False)
    layers = [entry for entry in entries if entry.name is not None]
    if not layers:
        raise Unreadable("holds no layers. Run trtexec with --exportProfile and --separateProfileRun.")
    kernels = [_kernel(str(layer.name), amount(layer.average_ms, f"averageMs of {layer.name}")) for layer in layers]
    profile = Profile("trtexec profile", "tensorrt", kernels)
    profile.stated["iterations"] = next((entry.count for entry in entries if entry.count), None)
    shares = [layer.percentage for layer in layers if layer.percentage is not None]
    if len(shares) == len(layers) and abs(sum(shares) - 100) > 0.5:
        profile.notes["total_mismatch"] = (
            f"Its layers' shares add up to {sum(shares):.1f}%, not to the total of 100%. "
            "Rows may be missing: check it against what trtexec wrote."
        )
    return profile
