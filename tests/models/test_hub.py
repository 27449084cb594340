"""`hf:` against a stand-in for the Hugging Face Hub on loopback, through the real client."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from tests.support import models
from tests.support.running import QUICK_FLAGS, command


@pytest.fixture
def asked():
    """The paths that the Hub was asked for."""
    return []


@pytest.fixture
def hub(tmp_path, asked):
    (tmp_path / "onnx").mkdir()
    models.with_external_data(models.cnn(), tmp_path / "onnx/model.onnx")

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            path = tmp_path / self.path.removeprefix("/me/cnn/resolve/main/").lstrip("/")
            content = path.read_bytes() if path.is_file() else b""
            self.send_response(200 if content else 404)
            if not content:
                self.send_header("X-Error-Code", "EntryNotFound" if "/me/cnn/" in self.path else "RepoNotFound")
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        yield {**os.environ, "HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "hf"), "NO_PROXY": "127.0.0.1"}
        server.shutdown()


def test_a_model_comes_with_its_external_data_and_its_preprocessing(hub, tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"do_normalize": false, "size": 32}')
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    done = command("run", "hf:me/cnn/onnx/model.onnx", "--data", tmp_path / "a.png", *QUICK_FLAGS, "--json", env=hub)
    result = json.loads(done.stdout)
    assert "heavy" in [row["layer"] for row in result["layers"]]
    assert "according to ../preprocessor_config.json: mean 0.0, scale 255.0" in done.stdout


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["hf:me/cnn/model.safetensors"], "holds only weights"),
        (["hf:me/cnn/onnx/model.onnx", "-r", "tensorflow"], "runs only frozen graphs"),
    ],
)
def test_what_cannot_run_is_refused_before_any_download(hub, asked, words, expected):
    assert expected in command("run", *words, env=hub).stderr
    assert asked == []


@pytest.mark.parametrize(
    ("name", "expected"), [("me/cnn/x.onnx", "has no file x.onnx"), ("me/no/x.onnx", "no repository me/no")]
)
def test_what_the_hub_lacks_is_named(hub, name, expected):
    done = command("run", f"hf:{name}", env=hub)
    assert done.returncode == 2
    assert expected in done.stderr
