import hashlib
import json
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

from dse_sb import Enhancer, cli
from dse_sb.audio import read_audio, write_audio
from dse_sb.errors import ModelError

MODEL_DIRECTORY = Path(__file__).parent / "fixtures/format_1"
NOISY = np.random.default_rng(0).normal(0, 0.1, 4000).astype(np.float32)


class HubHandler(BaseHTTPRequestHandler):
    """Serves `/OWNER/NAME/resolve/REVISION/FILE` from `server.repositories`, with the Hub's headers."""

    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        repository, _, rest = self.path.lstrip("/").partition("/resolve/")
        revision, _, name = rest.partition("/")
        if repository not in self.server.repositories:
            return self.send_result(401, {"X-Error-Code": "RepoNotFound"})
        files = self.server.repositories[repository]
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        if revision not in ("main", "v1", commit):
            return self.send_result(404, {"X-Error-Code": "RevisionNotFound"})
        if name not in files:
            return self.send_result(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(files[name]).hexdigest()}"'}
        return self.send_result(200, headers, files[name])

    def do_GET(self):
        self.do_HEAD()

    def send_result(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        files = {path.name: path.read_bytes() for path in MODEL_DIRECTORY.iterdir()}
        server.repositories, server.requests = {"acme/denoiser": files | {"payload.py": b"raise SystemExit"}}, []
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def enhance_noise(source, **options):
    return Enhancer.from_pretrained(source, **options).enhance_waveform(NOISY, 16000)


def list_downloads(hub):
    return sorted(path.rpartition("/")[2] for method, path in hub.requests if method == "GET")


@pytest.mark.parametrize("source", ["acme/denoiser", "acme/denoiser@v1", "hf://acme/denoiser"])
def test_repository_equals_its_directory_and_only_model_files_are_downloaded(hub, source):
    np.testing.assert_array_equal(enhance_noise(source), enhance_noise(MODEL_DIRECTORY))
    assert list_downloads(hub) == ["model.json", "model.onnx", "weights.safetensors"]


def test_unlimited_timeout_is_accepted(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 2**31)
    enhance_noise("acme/denoiser")
    assert "model.json" in list_downloads(hub)


def test_missing_hub_extra_is_named(hub, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ModelError, match="pip install huggingface-hub"):
        enhance_noise("acme/denoiser")


def test_command_takes_a_repository(hub):
    write_audio(Path("noisy.wav"), NOISY, 16000)
    assert cli.main(["enhance", "noisy.wav", "-o", "hub.wav", "--model", "acme/denoiser"]) == 0
    assert cli.main(["enhance", "noisy.wav", "-o", "local.wav", "--model", str(MODEL_DIRECTORY)]) == 0
    np.testing.assert_array_equal(read_audio(Path("hub.wav"))[0], read_audio(Path("local.wav"))[0])


@pytest.mark.parametrize("has_graph", [True, False])
def test_cached_model_is_not_downloaded_again_and_loads_offline(hub, monkeypatch, has_graph):
    if not has_graph:
        files = hub.repositories["acme/denoiser"]
        del files["model.onnx"]
        files["model.json"] = json.dumps(json.loads(files["model.json"]) | {"graph_checksum": None}).encode()
    expected = enhance_noise("acme/denoiser")
    hub.requests.clear()
    np.testing.assert_array_equal(enhance_noise("acme/denoiser"), expected)
    assert list_downloads(hub) == []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    np.testing.assert_array_equal(enhance_noise("acme/denoiser"), expected)
    with pytest.raises(ModelError, match=r"acme/other .* not in the cache"):
        enhance_noise("acme/other")


@pytest.mark.parametrize(
    "source",
    [
        "reslts/model",
        "Results/model",
        "result/modle",
        "my_rnu/model",
        "my_run/modle",
        "results/modle",
        "results/run/modle",
        "./acme/denoiser",
        "../denoiser",
        "~/denoiser",
        "acme/denoiser/",
        "acme\\denoiser",
        "denoiser",
        "studoi",
        Path("acme/denoiser"),
    ],
)
def test_mistyped_path_sends_no_request(hub, source):
    for name in ("results/run/model", "my_run/model"):
        shutil.copytree(MODEL_DIRECTORY, name)
    with pytest.raises(ModelError, match="no such directory"):
        enhance_noise(source)
    assert hub.requests == []


def test_local_directory_has_precedence_unless_prefixed(hub):
    shutil.copytree(MODEL_DIRECTORY, "acme/denoiser")
    enhance_noise("acme/denoiser")
    assert hub.requests == []
    enhance_noise("hf://acme/denoiser")
    assert "model.json" in list_downloads(hub)


def test_unrelated_local_model_does_not_block_a_download(hub):
    shutil.copytree(MODEL_DIRECTORY, "results/denoiser")
    enhance_noise("acme/denoiser")
    assert "model.json" in list_downloads(hub)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("acme/missing", "no such repository"),
        ("acme/denoiser@v2", "no revision v2"),
        ("acme/recognizer", "has no model.json"),
        ("acme/damaged", "damaged"),
        ("acme/two--dashes", "acme/two--dashes"),
        ("hf://denoiser", "OWNER/NAME"),
    ],
)
def test_command_reports_an_unusable_repository(hub, capsys, source, cause):
    hub.repositories["acme/recognizer"] = {"config.json": b"{}"}
    hub.repositories["acme/damaged"] = hub.repositories["acme/denoiser"] | {"weights.safetensors": b"0"}
    write_audio(Path("noisy.wav"), NOISY, 16000)
    assert cli.main(["enhance", "noisy.wav", "-o", "clean.wav", "--model", source]) == 1
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("dse-sb: error:")
    assert cause in last_line
    assert not Path("clean.wav").exists()


def test_external_class_in_a_repository_needs_trust(hub):
    files = hub.repositories["acme/denoiser"]
    fields = json.loads(files["model.json"])
    module_name, _, class_name = fields["config"]["model"]["class"].rpartition(".")
    Path("shared_model.py").write_text(
        f"from {module_name} import {class_name} as Model\nopen('imported', 'w').close()"
    )
    fields["config"]["model"]["class"] = "shared_model.Model"
    files["model.json"] = json.dumps(fields | {"graph_checksum": None}).encode()
    with pytest.raises(ModelError, match="trust-model-code"):
        enhance_noise("acme/denoiser")
    assert not Path("imported").exists()
    expected = enhance_noise(MODEL_DIRECTORY)
    np.testing.assert_allclose(enhance_noise("acme/denoiser", trust_model_code=True), expected, atol=1e-4)
