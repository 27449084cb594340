"""Gives another machine the version of a runtime that this one has, unless its own is the better choice."""

from .. import agent, registry
from ..remote import INSTALL_TIMEOUT_S, Remote
from ..transport import Progress
from . import archives, wheels


def install_runtime(remote: Remote, runtime: str, progress: Progress) -> str | None:
    """Returns the runtime's folder there, or None if the machine's own is to be used."""
    machine, facts, version = remote.machine, remote.facts, wheels.release(agent.version_of(runtime))
    theirs = remote.call("version_of", package=runtime)
    # Their Python may have it without its package's metadata, so the worker has the last word.
    if machine.own_runtime or (theirs and version in (wheels.release(str(theirs)), None)):
        return None
    # Their torch, or their build for a GPU, fits their driver. Another would take gigabytes, or hide the GPU.
    if theirs and (runtime == "torch" or remote.call("is_accelerated", package=runtime)):
        return None
    target = f"{facts['root']}/code/{wheels.build_name(runtime, version, facts)}"
    if not remote.call("exists", path=target):
        wanted = {"requirement": f"{runtime}=={version}" if version else runtime, "target": target}
        with registry.busy(machine, "configuring"):
            progress(f"installing {runtime}", 0)
            if not remote.call("pip_install", root=facts["root"], **wanted, timeout_s=INSTALL_TIMEOUT_S):
                progress(f"fetching {runtime} here", 0)
                archives.ship(remote, wheels.fetch(runtime, version, facts, machine.name), target, runtime, progress)
    return target
