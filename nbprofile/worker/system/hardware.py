"""What the operating system tells about this machine. Where it tells nothing, the answer is None."""

from __future__ import annotations

import os
import platform
import pwd
import resource
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..shared.json_types import Json
from ..shared.messages import Device

_FIRST_PERSON, _NOBODY = 1000, 65534
_YARDSTICK_STEPS, _YARDSTICK_CPUS = 8000, 4
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def read_text(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def _field(path: str, name: str) -> str | None:
    for line in read_text(path).splitlines():
        key, _, value = line.partition(":")
        if key.strip() == name:
            return value.strip()
    return None


def _bytes(path: str, name: str) -> int | None:
    value = _field(path, name)
    return int(value.split()[0]) * 1024 if value else None


def usable_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _cgroups(controller: str) -> Iterable[Path]:
    """The folders of this process's control group and of those above it. Containers and batch jobs set limits there."""
    for line in read_text(_OWN_CGROUPS).splitlines():
        _, controllers, group = line.split(":", 2)
        # Version 2 has one tree, whose line names no controller.
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (_CGROUP_ROOT / (controllers and controller) / folder for folder in (own, *own.parents))


def cpu_quota() -> float | None:
    """How many cores' worth of time this process may use, where a quota allows less than its CPUs could do."""
    quotas = []
    for folder in _cgroups("cpu"):
        words = " ".join(
            read_text(folder / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        ).split()
        if words and words[0].isdigit():
            quotas.append(int(words[0]) / int(words[1]))
    return min((quota for quota in quotas if quota < len(usable_cpus())), default=None)


def cpu_limit() -> int | None:
    """The most threads that can stay busy without being throttled, or None where no quota limits them."""
    quota = cpu_quota()
    return None if quota is None else max(1, int(quota))


def physical_cores() -> int:
    """The usable cores within the CPU quota, counting hyper-threads of one core once."""
    cpus = usable_cpus()
    siblings = {
        read_text(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list") or str(cpu) for cpu in cpus
    }
    return min(len(siblings), cpu_limit() or len(siblings))


def cpu_name() -> str:
    return _field("/proc/cpuinfo", "model name") or platform.processor() or platform.machine()


def cpu_half() -> str | None:
    """The half precision that this CPU computes in, if any. Others only emulate it."""
    flags = (_field("/proc/cpuinfo", "flags") or _field("/proc/cpuinfo", "Features") or "").split()
    return "bf16" if {"avx512_bf16", "amx_bf16", "bf16"}.intersection(flags) else None


def memory_gb() -> float | None:
    memory = _bytes("/proc/meminfo", "MemTotal")
    return memory and round(memory / 2**30, 1)


def used_memory_mb() -> float | None:
    total, free = (_bytes("/proc/meminfo", name) for name in ("MemTotal", "MemAvailable"))
    return (total - free) / 2**20 if total and free else None


def cpu_device() -> Device:
    precisions = list(filter(None, ["fp32", cpu_half()]))
    return {"device": "CPU", "name": cpu_name(), "memory_gb": memory_gb(), "precisions": precisions}


def describe() -> Json:
    return {
        "hostname": platform.node(),
        "os": platform.platform(),
        "cpu": cpu_name(),
        "cpu_count": len(usable_cpus()),
        "cpu_quota": cpu_quota(),
        "cpu_half": cpu_half(),
        "memory_gb": memory_gb(),
        "python": platform.python_version(),
    }


def other_users() -> list[str]:
    """The other people who have processes here. System accounts are not people."""
    owners = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            owners.add(process.stat().st_uid)
    names = []
    for uid in sorted(uid for uid in owners - {os.getuid(), _NOBODY} if uid >= _FIRST_PERSON):
        try:
            names.append(pwd.getpwuid(uid).pw_name)
        except KeyError:
            names.append(str(uid))
    return names


def _cgroup_room() -> Iterable[int]:
    """What each memory limit over this process still allows."""
    for folder in _cgroups("memory"):
        for limit_file, used_key in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            limit = read_text(folder / limit_file).strip()
            if limit.isdigit():
                words = read_text(folder / "memory.stat").split()
                yield int(limit) - int(dict(zip(words[::2], words[1::2])).get(used_key, 0))


def available_bytes() -> int:
    free = _bytes("/proc/meminfo", "MemAvailable") or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([free, *_cgroup_room()])


def resident_mb(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def peak_memory_mb() -> float:
    # On Linux, getrusage would include the peak of the process that started this one.
    peak = _bytes("/proc/self/status", "VmHWM")
    return resident_mb(resource.getrusage(resource.RUSAGE_SELF)) if peak is None else peak / 2**20


def cpu_ticks() -> list[list[int]]:
    """For each of our CPUs, the ticks of user, nice, system, idle, iowait, irq, softirq and steal time."""
    names = {f"cpu{number}" for number in usable_cpus()}
    rows = map(str.split, read_text("/proc/stat").splitlines())
    return [list(map(int, row[1:9])) for row in rows if row and row[0] in names]


def yardstick_ms() -> float:
    """How long a fixed loop takes just now, on the slowest of some of our CPUs.

    It shows what the kernel cannot: a lowered clock, or a neighbour on the same physical core.
    """

    def once() -> float:
        started = time.perf_counter()
        sum(range(_YARDSTICK_STEPS))
        return (time.perf_counter() - started) * 1e3

    cpus, times = usable_cpus(), []
    try:
        for cpu in sorted(cpus)[:: max(1, len(cpus) // _YARDSTICK_CPUS)]:
            with suppress(AttributeError, OSError):
                os.sched_setaffinity(0, {cpu})
            times.append(min(once() for _ in range(3)))
    finally:
        with suppress(AttributeError, OSError):
            os.sched_setaffinity(0, cpus)
    return max(times)


class LoadMeter:
    """Measures how many of our CPUs other work keeps busy, from its creation on."""

    def __init__(self, own_pids: Iterable[int]) -> None:
        self._pids = [os.getpid(), *own_pids]
        self._started = time.monotonic()
        self._ticks = self._foreign_ticks()

    def _foreign_ticks(self) -> int | None:
        rows = cpu_ticks()
        own = [read_text(f"/proc/{pid}/stat").rpartition(")")[2].split() for pid in self._pids]
        if not rows or not all(own):
            return None
        # User, nice and system time, and the time that a hypervisor gave to other guests.
        busy = sum(row[column] for row in rows for column in (0, 1, 2, 7))
        return busy - sum(int(fields[11]) + int(fields[12]) for fields in own)

    def cores(self) -> float | None:
        ticks, elapsed_ticks = self._foreign_ticks(), (time.monotonic() - self._started) * os.sysconf("SC_CLK_TCK")
        # The kernel counts in whole ticks, so a short span says nothing.
        if ticks is None or self._ticks is None or elapsed_ticks < 20:
            return None
        return max(0.0, (ticks - self._ticks) / elapsed_ticks)
