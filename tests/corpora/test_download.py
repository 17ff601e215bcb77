import hashlib
import shutil
import tarfile
import threading
import time
import zipfile
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from dse_sb.corpora import download, resolve_corpus
from dse_sb.errors import CorpusError


class ArchiveHandler(BaseHTTPRequestHandler):
    """Serves `server.archives`, and applies the next of `server.faults` to each response."""

    def do_GET(self):
        self.server.requested_names.append(self.path[1:])
        content = self.server.archives[self.path[1:]]
        fault = self.server.faults.pop(0) if self.server.faults else None
        if self.headers["User-Agent"].startswith("python-requests"):
            fault = 403, {}
        if isinstance(fault, tuple):
            self.send_response(fault[0])
            for name, value in fault[1].items():
                self.send_header(name, value)
            self.end_headers()
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write({"disconnect": content[:100], "corrupt": content[::-1], None: content}[fault])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, write_corpus, monkeypatch):
    """A loopback server that replaces every download address."""
    speech = write_corpus([f"LibriSpeech/train-clean-5/{s}/1/{s}-1-0000.flac" for s in range(3)], "speech")
    noise = write_corpus(["TBUS/ch01.wav", "TBUS/ch02.wav"], "noise", seconds=6)
    paths = {
        "speech": Path(shutil.make_archive(tmp_path / "train-clean-5", "gztar", speech)),
        "noise": Path(shutil.make_archive(tmp_path / "TBUS_16k", "zip", noise)),
    }
    with HTTPServer(("127.0.0.1", 0), ArchiveHandler) as server:
        server.archives = {path.name: path.read_bytes() for path in paths.values()}
        server.faults, server.requested_names, server.delays = [], [], []
        monkeypatch.setattr(download, "time", SimpleNamespace(sleep=server.delays.append))
        url = f"http://127.0.0.1:{server.server_port}/{{}}"
        sources = {
            role: download.Source(role, url, {path.name: hashlib.md5(path.read_bytes()).hexdigest()})
            for role, path in paths.items()
        }
        monkeypatch.setattr(download, "SOURCES", sources)
        monkeypatch.setattr(download, "RETRY_COUNT", 1)
        monkeypatch.setenv(download.CACHE_VARIABLE, str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_each_archive_is_downloaded_once_and_only_on_request(server, tmp_path):
    assert resolve_corpus(default_manifest_directory=tmp_path / "demo").is_demo
    assert server.requested_names == []
    for name in ("first", "second"):
        corpus = resolve_corpus(default_manifest_directory=tmp_path / name, download=True)
        assert not corpus.is_demo
        assert corpus.noise["train"][["noise_type", "duration"]].values.tolist() == [["TBUS", 4.8]]
    assert server.requested_names == ["train-clean-5.tar.gz", "TBUS_16k.zip"]


@pytest.mark.parametrize(
    ("key", "directory_name", "expected_name"),
    [("data_directory", "speech", "TBUS_16k.zip"), ("noise_directory", "noise", "train-clean-5.tar.gz")],
)
def test_download_supplies_the_missing_half(server, tmp_path, key, directory_name, expected_name):
    resolve_corpus(**{key: tmp_path / directory_name}, default_manifest_directory=tmp_path / "m", download=True)
    assert server.requested_names == [expected_name]


@pytest.mark.parametrize("fault", ["disconnect", "corrupt"])
def test_failed_download_is_repeated_and_never_kept(server, tmp_path, fault):
    server.faults = [fault] * 3
    with pytest.raises(CorpusError, match=r"TBUS_16k\.zip failed"):
        download.download_corpus("noise")
    assert [path.name for path in (tmp_path / "cache/noise").iterdir()] in ([], [".lock"])
    path = download.download_corpus("noise") / "TBUS_16k/TBUS/ch01.wav"
    assert path.read_bytes() == (tmp_path / "noise/TBUS/ch01.wav").read_bytes()
    assert len(server.requested_names) == 4


@pytest.mark.parametrize(("status", "value", "expected_seconds"), [(429, "42", 42), (503, None, 300), (429, "soon", 1)])
def test_retry_after_is_obeyed(server, status, value, expected_seconds):
    server.faults = [(status, {"Retry-After": value or formatdate(time.time() + 300, usegmt=True)})]
    assert (download.download_corpus("noise") / "TBUS_16k/TBUS/ch01.wav").is_file()
    assert server.delays == [pytest.approx(expected_seconds, rel=0.1)]


def test_long_retry_after_ends_the_download(server):
    server.faults = [(429, {"Retry-After": "3600"})]
    with pytest.raises(CorpusError, match="again in 60 minutes"):
        download.download_corpus("noise")
    assert (len(server.requested_names), server.delays) == (1, [])


def test_download_holds_out_the_voicebank_test_noise(write_corpus, tmp_path, monkeypatch):
    archives = download.SOURCES["noise"].checksums
    names = [f"{name.removesuffix('.zip')}/{name.partition('_')[0]}/ch01.wav" for name in archives]
    write_corpus(names, "cache/DEMAND", seconds=30, sample_rate=4000)
    monkeypatch.setenv(download.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(download, "fetch_archive", None)
    speech = write_corpus([f"{speaker}/1.wav" for speaker in "abc"])
    noise = resolve_corpus(data_directory=speech, default_manifest_directory=tmp_path / "m", download=True).noise
    train, valid, test = (set(rows["noise_type"]) for rows in noise.values())
    assert (len(train), valid, test - train) == (13, train, {"DLIVING", "OOFFICE", "SPSQUARE", "TBUS"})


@pytest.mark.parametrize("member_type", [tarfile.REGTYPE, tarfile.SYMTYPE])
def test_tar_member_outside_the_directory_is_refused(tmp_path, member_type):
    member = tarfile.TarInfo("../../outside" if member_type == tarfile.REGTYPE else "link")
    member.type, member.linkname = member_type, str(tmp_path)
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.addfile(member)
    with pytest.raises(CorpusError, match="cannot be unpacked"):
        download.extract_archive(tmp_path / "a.tar.gz", tmp_path / "a")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar.gz"]


def test_zip_member_stays_inside_the_directory(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../../outside", "text")
    download.extract_archive(tmp_path / "a.zip", tmp_path / "a")
    assert list(tmp_path.rglob("outside")) == [tmp_path / "a/outside"]
