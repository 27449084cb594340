"""Finds, on a machine, the jobs that were sent there under another name or address, or before it was removed."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from ..hosts import registry
from ..hosts.remote import Remote
from ..models.prepare import prepare
from ..user.errors import Error
from .job_files import Plan
from .jobs import stored_jobs
from .part import Part

# Stored jobs may have this error, and no folder any more, though their results are on the machine.
_GIVEN_UP = "was removed before its results were collected."


def _given_up(part: Part) -> list[Plan]:
    return [variant for variant in part.variants if variant.get("error", "").endswith(_GIVEN_UP)]


def has_no_machine(part: Part) -> bool:
    """Whether the part has something on a machine that is not in the list."""
    listed = any(entry.machine == part.machine for entry in registry.entries())
    return part.state["folder"] is not None and part.machine != registry.LOCAL and not listed


def _restore_outline(variant: Plan, outline: str, folder: Path) -> None:
    """Make the model's outline again. If the model has changed since, the run gets kernels and no graph."""
    import onnx

    from ..models.formats.onnx_outline import Outline

    with suppress(Error, OSError, KeyError):
        model = variant["facts"]["model_file"]
        if os.path.getmtime(model) <= datetime.fromisoformat(variant["created"]).timestamp():
            variant["outline"] = prepare(model, variant["heading"]["options"], folder).outline
            return
    Outline(onnx.ModelProto()).save(folder / outline)


def find_jobs(remote: Remote) -> None:
    """Assign the jobs that are on this machine to it, and collect them. Call its `describe` first."""
    for job in stored_jobs():
        for number, part in enumerate(job.parts):
            folder = part.state["folder"] or remote.job_folder(job.id, number)
            if (_given_up(part) or has_no_machine(part)) and remote.can_follow(folder):
                with job.locked():
                    part.state.update({"machine": msgspec.to_builtins(remote.machine), "folder": folder})
                    for variant in _given_up(part):
                        if variant["outline"]:
                            _restore_outline(variant, variant["outline"], job.folder)
                        del variant["error"]
                job.poll()
