import json

from tests.support.running import quick_sweep

SWITCHES = ["OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"]
# Notes what is set when a runtime is imported, and stops and notes any use of the network.
SPY = """
import json, os, sys

def note(*entry):
    with open({log!r}, "a") as log:
        print(json.dumps(entry), file=log)

def watch(event, arguments):
    if event == "import" and arguments[0] in ("openvino", "onnxruntime", "openvino_telemetry"):
        note(arguments[0], [os.environ.get(switch) for switch in {switches!r}])
    elif event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        note(event, None)
        raise OSError("no network")

sys.addaudithook(watch)
"""


def test_telemetry_is_off_before_a_runtime_is_imported(cnn, tmp_path, monkeypatch):
    log = tmp_path / "log"
    (tmp_path / "sitecustomize.py").write_text(SPY.format(log=str(log), switches=SWITCHES))
    for switch in [*SWITCHES, "CI"]:
        monkeypatch.delenv(switch, raising=False)
    quick_sweep(cnn, runtime=["openvino", "onnxruntime"], env={"PYTHONPATH": str(tmp_path), "HOME": str(tmp_path)})
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert {name for name, _ in entries} == {"openvino", "onnxruntime"}
    assert all(values == ["1", "1", "1"] for _, values in entries)
