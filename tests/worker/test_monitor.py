"""Sensors and devices. NVIDIA's library and the kernel's files for a GPU are stand-ins."""

import time

import pytest

import nbprofile
from nbprofile.worker.system import drivers, nvidia, sensors
from nbprofile.worker.system.monitor import Monitor
from nbprofile.worker.workloads import model
from tests.support import nvml
from tests.support.records import record, run
from tests.support.running import events_of


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    nvml.install(tmp_path, monkeypatch)


def _write(root, contents):
    for name, text in contents.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def test_a_run_is_stored_with_the_machines_load(cnn_run):
    readings = nbprofile.load(cnn_run.id).monitor.query("device == 'CPU'")
    assert readings["time_s"].is_monotonic_increasing
    assert 0.3 < readings["utilization"].max() <= 1
    assert readings["memory_mb"].min() > cnn_run.summary["peak_memory_mb"] / 4
    assert max(filter(None, cnn_run.plot("monitor").data[0].y)) == pytest.approx(100 * readings["utilization"].max())


def test_gpus_are_listed_with_their_links_and_why_torch_cannot_use_them(two_cards):
    devices = nbprofile.devices().set_index("device")
    card = devices.loc["cuda:1"]
    assert card[["name", "memory_gb", "driver", "nvlink"]].tolist() == ["Card 2", 16, "580.65", ["cuda:0"] * 2]
    assert card["runtimes"] == []
    assert "built for the CPU only" in card["remedy"]
    assert devices.loc["CPU", "remedy"] is None


def test_a_script_that_leaves_its_gpu_idle_is_told_so(two_cards, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-1")
    (tmp_path / "idle.sh").write_text("sleep 1.3")
    result = nbprofile.profile(tmp_path / "idle.sh")
    assert set(result.monitor["device"]) == {"CPU", "cuda:0"}
    last = result.monitor.iloc[-1]
    assert last[["memory_mb", "clock_mhz", "power_w", "temperature_c", "throttled_by"]].tolist() == [
        512,
        1410,
        61.5,
        91,
        "heat",
    ]
    assert {"gpu_unused", "throttling"} <= set(result.advice["kind"])


@pytest.mark.parametrize(
    ("visible", "names"),
    [
        ("1", ["Card 2"]),
        ("1, 0", ["Card 2", "Card 1"]),
        ("GPU-2,GPU-1", ["Card 2", "Card 1"]),
        ("MIG-3", ["Card 3"]),
        ("0,7,1", ["Card 1"]),
        ("GPU-", []),
        ("", []),
    ],
)
def test_gpus_are_numbered_as_cuda_numbers_those_that_a_scheduler_shows(two_cards, monkeypatch, visible, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [(card["device"], card["name"]) for card in nvidia.describe()] == [
        (f"cuda:{number}", name) for number, name in enumerate(names)
    ]


def test_energy_and_exclusive_mode_are_those_of_the_card_that_a_name_stands_for(two_cards, monkeypatch):
    monkeypatch.setenv("FAKE_NVML_EXCLUSIVE", "1")
    assert [nvidia.is_exclusive(name) for name in ("CPU", "cuda", "cuda:1", "cuda:0,1")] == [False, False, True, True]
    assert nvidia.is_exclusive("cuda", {"CUDA_VISIBLE_DEVICES": "1"})
    assert Monitor(None).energy_meter(["cuda:0"])() == 5
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert nvidia.is_exclusive("cuda:0")
    assert Monitor(None).energy_meter(["cuda:0"])() == 10
    assert Monitor(None).energy_meter(["cuda:1"]) is None


def test_throttling_of_a_device_that_the_run_does_not_use_is_no_advice():
    empty = dict.fromkeys(("utilization", "memory_mb", "clock_mhz", "power_w", "temperature_c"))
    for used, expected in (("cuda:0", ["throttling"]), ("CPU", [])):
        stored = record([1.0])
        stored["environment"]["execution_devices"] = [used]
        stored["monitor"] = [{**empty, "time_s": 0, "device": "cuda:0", "throttled_by": "power"}]
        assert nbprofile.Run(stored).advice["kind"].tolist() == expected
    assert run([1.0]).monitor.empty


def test_the_kernels_counters_become_rates(tmp_path, monkeypatch):
    card, zone = "class/drm/card0", "class/powercap/intel-rapl:0"
    fixed = {f"{card}/device/vendor": "0x8086", f"{card}/gt_act_freq_mhz": 1100, f"{zone}/name": "package-0"}
    _write(tmp_path, {**fixed, f"{card}/power/rc6_residency_ms": 1000, f"{zone}/energy_uj": 9_000_000})
    _write(tmp_path, {f"{zone}:0/name": "core", f"{zone}:0/energy_uj": 7})
    cpu, gpu = sensors.find(tmp_path)[:2]
    monkeypatch.setattr(time, "monotonic", lambda: 10.0)
    assert (cpu.read()["power_w"], gpu.read()["utilization"]) == (None, None)
    _write(tmp_path, {f"{card}/power/rc6_residency_ms": 1500, f"{zone}/energy_uj": 39_000_000})
    monkeypatch.setattr(time, "monotonic", lambda: 12.0)
    assert cpu.read()["power_w"] == pytest.approx(15)
    assert gpu.read()["utilization"] == pytest.approx(0.75)
    # The counter has wrapped around.
    _write(tmp_path, {f"{zone}/energy_uj": 5})
    monkeypatch.setattr(time, "monotonic", lambda: 13.0)
    assert (cpu.read()["power_w"], gpu.read()["clock_mhz"]) == (None, 1100)


def test_energy_per_call_is_power_over_the_rate_of_calls(cnn, tmp_path, monkeypatch):
    # A CPU that draws 20 W.
    monkeypatch.setattr(sensors.Cpu, "energy_j", lambda self: 20 * time.monotonic())
    monkeypatch.setattr(model, "_ENERGY_S", 0.3)
    (measured,) = (event["measured"] for event in events_of(cnn, tmp_path, seconds=0.3) if event["event"] == "round")
    rates = [turn["calls_per_s"] for turn in measured["turns"]]
    assert min(rates) / 4 < 20 / measured["energy_j"] < max(rates) * 4


def test_a_gpu_without_a_driver_is_found_on_the_bus(tmp_path):
    card = "bus/pci/devices/0000:01:00.0"
    _write(tmp_path, {f"{card}/class": "0x030200", f"{card}/vendor": "0x10de", f"{card}/device": "0x20b0"})
    assert drivers.built_in(tmp_path) == [{"device": "cuda:0", "name": "NVIDIA GPU 0x20b0", "driver": None}]
