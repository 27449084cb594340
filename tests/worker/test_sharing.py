"""Machines that limit what a measurement may use: a CPU quota, and a GPU that admits one process."""

import pytest

from nbprofile.worker.measure.commands import Load
from nbprofile.worker.measure.process import Child
from nbprofile.worker.system import hardware, nvidia
from nbprofile.worker.workloads import model
from tests.support.running import events_of


@pytest.mark.quick
@pytest.mark.parametrize(
    ("own", "limits", "quota", "threads"),
    [
        ("0::/\n", {"cpu.max": "200000 100000\n"}, 2, 2),
        ("0::/\n", {"cpu.max": "50000 100000\n"}, 0.5, 1),
        ("0::/pod/box\n", {"pod/cpu.max": "350000 100000\n", "pod/box/cpu.max": "max 100000\n"}, 3.5, 3),
        # A container of version 1 sees its own group at the root, under the host's name for it.
        ("3:cpu,cpuacct:/docker/1\n", {"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4, 4),
        ("3:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None, 64),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, None, 64),
    ],
)
def test_threads_stay_within_a_cpu_quota(own, limits, quota, threads, tmp_path, monkeypatch):
    for name, text in {**limits, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(hardware, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(hardware, "usable_cpus", lambda: set(range(9000, 9064)))
    assert (hardware.describe()["cpu_quota"], hardware.physical_cores()) == (quota, threads)


def test_an_exclusive_gpu_holds_one_process_at_a_time(cnn, tmp_path, monkeypatch):
    """The CPU under OpenVINO's AUTO stands for the GPU."""
    holders, together = set(), []

    class Watched(Child):
        def ask(self, command):
            if isinstance(command, Load):
                holders.add(self.pid)
                together.append(len(holders))
            return super().ask(command)

        def close(self):
            super().close()
            holders.discard(self.pid)

    monkeypatch.setattr(model, "Child", Watched)
    monkeypatch.setattr(nvidia, "is_exclusive", lambda device, env: True)
    events = events_of(cnn, tmp_path, device="AUTO", batch=[1, 2], timeout=19)
    measured = [event for event in events if event["event"] == "round"]
    assert together == [1, 1, 1, 1]
    assert [
        any(kernel["name"] == "heavy" or "heavy" in kernel["origins"] for kernel in e["kernels"]) for e in measured
    ] == [True] * 2
    assert len({event["measured"]["company"] for event in measured}) == 2
    assert sorted(event["variant"] for event in events if event["event"] == "model") == [0, 1]
