import dataclasses
import hashlib
import io
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from trivet.data import download, open_data
from trivet.data.sources import named
from trivet.errors import DataError, ResourceError, SettingError

KINDS = ["zip", "tar", "tar.gz"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        if (content := self.server.files.get(self.path[1:])) is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(content) + self.server.bytes_withheld))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.bytes_withheld = {}, 0, 0
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def archive(kind, files, link=None):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, content in files.items():
                zipped.writestr(name, content)
    else:
        with tarfile.open(fileobj=buffer, mode="w:gz" if kind == "tar.gz" else "w") as tar:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                if link:
                    entry.type, entry.linkname = tarfile.SYMTYPE, link
                tar.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def files_in(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("kind", KINDS)
def test_archives_are_fetched_once_and_replace_only_their_own_files(server, tmp_path, kind):
    server.files["a"] = archive(kind, {"./d/one": b"1", "d/two": b"2"})
    (tmp_path / "d").mkdir()
    (tmp_path / "d/mine").write_text("mine")
    assert download(server.url + "a", tmp_path, kind) == tmp_path
    (tmp_path / "d/one").write_text("edited")
    download(server.url + "a", tmp_path, kind)
    assert server.requests == 1
    (tmp_path / "d/two").unlink()
    download(server.url + "a", tmp_path, kind)
    assert [(tmp_path / "d" / name).read_text() for name in ("one", "two")] == ["edited", "2"]
    download(server.url + "a", tmp_path, kind, replace=True)
    assert [(tmp_path / "d" / name).read_text() for name in ("one", "mine")] == ["1", "mine"]


def test_a_file_is_checked_against_its_checksum(server, tmp_path):
    server.files["[b]a.txt"] = b"abc"
    url, right = server.url + "[b]a.txt", hashlib.sha256(b"abc").hexdigest()
    server.files["%5Bb%5Da.txt"] = b"abc"
    with pytest.raises(DataError, match=f"has the checksum sha256:{right}, expected sha256:000"):
        download(url, tmp_path, checksum="0" * 64)
    assert not files_in(tmp_path)
    assert download(url, tmp_path, checksum=f"SHA256:{right.upper()}") == tmp_path / "[b]a.txt"
    with pytest.raises(DataError, match="Pass replace=True"):
        download(url, tmp_path / "[b]a.txt", checksum="0" * 32)
    with pytest.raises(SettingError, match="checksum must be"):
        download(url, tmp_path, checksum="abc")


@pytest.mark.parametrize("kind", ["file", "zip"])
def test_an_interrupted_download_leaves_nothing(server, tmp_path, kind):
    server.files["a"], server.bytes_withheld = archive("zip", {"one": b"1"}), 50
    with pytest.raises(ResourceError, match="broke off"):
        download(server.url + "a", tmp_path / "a", kind)
    assert not files_in(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_archive_leaves_nothing(server, tmp_path, kind):
    sound = archive(kind, {"one": b"1", "two": bytes(range(256)) * 80})
    for damaged in b"<html>" * 200, sound[: len(sound) // 2], *([sound[:-8] + bytes(8)] * (kind == "tar.gz")):
        server.files["a"] = damaged
        with pytest.raises(DataError, match=f"not a sound {kind} archive"):
            download(server.url + "a", tmp_path, kind)
        assert not files_in(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_archives_stay_inside_their_folder(server, tmp_path, kind):
    for name in "../../../out", "a\\..\\..\\out", str(tmp_path / "out"):
        server.files["a"] = archive(kind, {"fine": b"", name: b"x"})
        with pytest.raises(DataError, match="leads out of the folder"):
            download(server.url + "a", tmp_path / "in", kind)
    server.files["a"] = archive(kind, {"door/out": b"x"})
    (tmp_path / "in/door").symlink_to(tmp_path)
    with pytest.raises(DataError, match="door is a link that leads out"):
        download(server.url + "a", tmp_path / "in", kind)
    assert not files_in(tmp_path)


def test_links_and_oversized_archives_are_refused(server, tmp_path):
    server.files = {
        "link": archive("tar", {"door": b""}, link=".."),
        "big": archive("zip", {"a": bytes(10**5)}),
    }
    with pytest.raises(DataError, match="'door' is a link"):
        download(server.url + "link", tmp_path, "tar")
    with pytest.raises(DataError, match="unpacks to over the limit of 5,000 bytes"):
        download(server.url + "big", tmp_path, "zip", max_bytes=5000)
    with pytest.raises(DataError, match="is over the limit of 50 bytes"):
        download(server.url + "big", tmp_path, max_bytes=50)
    assert not files_in(tmp_path)


@pytest.mark.parametrize("name", ["fashion-mnist", "cifar10"])
def test_a_named_data_set_is_fetched_once(server, tmp_path, monkeypatch, name):
    files = {path.name: path.read_bytes() for path in named.SAMPLE_FOLDER.glob("*.gz")}
    if name == "cifar10":
        batches = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
        files = {"cifar.tar.gz": archive("tar.gz", {f"bin/{batch}.bin": bytes(3073) for batch in batches})}
    checksums = {file: hashlib.md5(content).hexdigest() for file, content in files.items()}
    local = dataclasses.replace(named.PUBLISHED[name], address=server.url, checksums=checksums)
    monkeypatch.setitem(named.PUBLISHED, name, local)
    monkeypatch.setenv("TRIVET_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    with pytest.raises(ResourceError, match="404") as caught:
        open_data(name)
    assert all(text in str(caught.value) for text in [*files, str(tmp_path / "cache" / name)])
    server.files, server.requests = files, 0
    sizes = [len(open_data(spelling).test) for spelling in (name, name.upper())]
    assert sizes == [1 if name == "cifar10" else 1000] * 2
    assert server.requests == len(files)


def test_a_path_that_ends_in_a_slash_is_a_folder(server, tmp_path):
    server.files["a.bin"] = b"1"
    assert download(server.url + "a.bin", f"{tmp_path}/new/") == tmp_path / "new/a.bin"
    assert (tmp_path / "new/a.bin").read_bytes() == b"1"
