"""Names, local files, and downloads from a loopback server that stands in for the hub."""

import hashlib
import json
import random
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from core.encoders.registry import ENCODERS, canonical, default_encoder, gflops
from core.encoders.weights import fetch, is_downloaded
from core.errors import EncoderError, EncoderNotDownloaded
from core.progress import Progress
from tests.tiny_encoder import write_tiny_encoder

OLD, NEW = "a" * 40, "b" * 40
DINO = "facebook/dinov2-small"
FILES = {
    "config.json": b'{"model_type": "dinov2"}',
    "model.safetensors": bytes(4_000_000),
    "pytorch_model.bin": b"the same weights again",
    "README.md": b"words",
}


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append((self.command, self.path, self.headers["User-Agent"]))
        repository, _, rest = self.path[1:].partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit = hub.main if revision == "main" else revision
        body = hub.repositories.get(repository, {}).get(name, b"")
        if hub.refusal:
            status, code = hub.refusal
        elif repository not in hub.repositories:
            status, code = 401, "RepoNotFound"
        elif commit not in (OLD, NEW):
            status, code = 404, "RevisionNotFound"
        else:
            status, code = (200, "") if body else (404, "EntryNotFound")
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        self.wfile.write(body[:2_500_000])
        if len(body) > 2_500_000:
            self.server.flowing.wait(20)
            self.wfile.write(body[2_500_000:])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.repositories, server.main, server.refusal = {DINO: FILES}, OLD, None
    server.requests, server.flowing = [], threading.Event()
    server.flowing.set()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.flowing.set()
    server.shutdown()
    server.server_close()


def names_in(folder):
    return {file.name for file in folder.iterdir()}


def test_spellings_of_one_encoder_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models" / "own").mkdir(parents=True)
    (tmp_path / "uni").mkdir()
    own = tmp_path.resolve() / "models" / "own"
    for expected, *spellings in [
        ("dinov2-small", "DINOv2-Small", DINO, "Facebook/dinov2-small", f"hf-hub:{DINO}"),
        ("resnet50", "timm:resnet50.a1_in1k", "timm/resnet50.a1_in1k"),
        ("timm/resnet18.a1_in1k", "timm:resnet18.a1_in1k"),
        ("uni", "UNI"),
        (str(own), "models/own", "./models/../models/own/"),
        (f"uni={own}", "UNI=models/own"),
    ]:
        assert {canonical(name) for name in (expected, *spellings)} == {expected}


def test_unknown_name_lists_the_choices():
    for name in ("phikon3", ""):
        with pytest.raises(EncoderError, match=", ".join(ENCODERS)):
            canonical(name)
    with pytest.raises(EncoderError, match="pretrained tag"):
        canonical("timm:resnet18")


def test_any_text_is_refused_or_has_a_stable_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = random.Random(0)
    pieces = ["uni", "timm:", "hf-hub:", "=", "/", "..", ".", "~", " ", "é", "a", "\0", "x" * 300]
    accepted = 0
    for _ in range(2000):
        try:
            name = canonical("".join(rng.choices(pieces, k=rng.randint(1, 5))))
        except EncoderError:
            continue
        accepted += 1
        assert canonical(name) == name
    assert accepted > 100


def test_defaults_can_be_downloaded_by_anyone():
    defaults = [ENCODERS[default_encoder(device)] for device in ("cpu", "mps", "cuda")]
    assert [spec.name for spec in defaults] == ["kaiko-vits16", "phikon-v2", "phikon-v2"]
    assert not any(spec.gated for spec in defaults)
    assert gflops("kaiko-vits16") < gflops("someone/else") < gflops("owkin/phikon-v2")


def test_local_revision_follows_the_content_and_not_the_place(tmp_path):
    folder = write_tiny_encoder(tmp_path / "one")
    revision = fetch(str(folder), download=False).revision
    copy = shutil.copytree(folder, tmp_path / "two")
    (copy / "README.md").write_text("words")
    assert fetch(str(copy), revision=revision, download=False).revision == revision
    for file in (folder / "config.json", copy / "model.safetensors"):
        file.write_bytes(file.read_bytes() + b" ")
        with pytest.raises(EncoderError, match=f"{file.parent.name} are .* not the {revision}"):
            fetch(str(file.parent), revision=revision, download=False)


def test_incomplete_local_files_say_what_is_missing(tmp_path, hub):
    (write_tiny_encoder(tmp_path / "a") / "config.json").unlink()
    (write_tiny_encoder(tmp_path / "b") / "model.safetensors").unlink()
    for name, words in {
        tmp_path / "a": "config.json",
        tmp_path / "a" / "model.safetensors": "which encoder's weights",
        tmp_path / "b": "no complete weights",
        tmp_path / "c": "does not exist",
        "retccl": "drive.google.com.*retccl=",
    }.items():
        assert not is_downloaded(str(name))
        with pytest.raises(EncoderError, match=words):
            fetch(str(name), download=True)
    assert hub.requests == []


def test_nothing_is_downloaded_unasked(hub):
    assert not is_downloaded("dinov2-small")
    with pytest.raises(EncoderNotDownloaded, match="88 MB"):
        fetch("dinov2-small", download=False)
    assert hub.requests == []


def test_download_takes_only_what_is_needed_and_only_once(hub, capfd):
    weights = fetch("dinov2-small", download=True)
    assert weights.revision == OLD
    assert names_in(weights.path) == {"config.json", "model.safetensors"}
    assert (weights.path / "model.safetensors").read_bytes() == FILES["model.safetensors"]
    # With telemetry on, the client tells the hub which version of torch is installed.
    assert not any("torch" in agent for *_, agent in hub.requests)
    assert capfd.readouterr() == ("", "")
    hub.requests.clear()
    assert is_downloaded(DINO)
    assert fetch(DINO, download=True) == fetch(DINO, revision=OLD, download=True) == weights
    assert hub.requests == []


def test_a_model_keeps_its_revision_when_the_hub_moves_on(hub):
    hub.main = NEW
    assert fetch(DINO, download=True).revision == NEW
    assert not is_downloaded(DINO, OLD)
    assert fetch(DINO, revision=OLD, download=True).revision == OLD
    assert fetch(DINO, download=False).revision == NEW
    for revision in ("c" * 40, "../snapshots/" + OLD):
        with pytest.raises(EncoderError, match="has no revision"):
            fetch(DINO, revision=revision, download=True)


@pytest.mark.parametrize("extra", [{}, {"preprocessor_config.json": b"{}"}])
def test_unregistered_model_comes_with_its_shards_and_normalisation(hub, extra):
    index = json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).encode()
    files = extra | {"config.json": FILES["config.json"], "model.safetensors.index.json": index}
    files |= {"1.safetensors": b"one", "2.safetensors": b"two"}
    hub.repositories["lab/own"] = files
    folder = fetch("lab/own", download=True).path
    assert names_in(folder) == set(files)
    for name in files:
        assert is_downloaded("lab/own")
        (folder / name).unlink()
        assert not is_downloaded("lab/own")
        fetch("lab/own", download=True)


def test_download_reports_from_the_callers_thread_and_can_be_cancelled(hub):
    class Cancelled(Exception):
        pass

    class Watcher(Progress):
        def update(self, stage, done=0, total=0):
            seen.append((threading.current_thread(), stage, done, total))
            if 0 < done < total and not hub.flowing.is_set():
                raise Cancelled

    seen = []
    hub.flowing.clear()
    with pytest.raises(Cancelled):
        fetch(DINO, download=True, progress=Watcher())
    hub.flowing.set()
    for thread in threading.enumerate():
        if thread.name == "encoder download":
            thread.join()
    assert not is_downloaded(DINO)
    fetch(DINO, download=True, progress=Watcher())
    assert seen[-1][1:] == ("Downloading DINOv2 small", 4, 4)
    assert {thread for thread, *_ in seen} == {threading.current_thread()}


@pytest.mark.parametrize("refusal", [(401, "GatedRepo"), (403, "")])
def test_gated_download_says_what_to_do_and_offers_the_others(hub, refusal):
    fetch(DINO, download=True)
    hub.refusal = refusal
    steps = "huggingface.co/MahmoodLab/UNI,.*hf auth login.*uni=/path"
    others = r"Other encoders: dinov2-small \(already downloaded\); phikon-v2, kaiko-vits16"
    with pytest.raises(EncoderError, match=f"{steps}.*{others}"):
        fetch("uni", download=True)


def test_repository_without_a_model_is_explained(hub):
    hub.repositories["lab/words"] = {"README.md": b"words"}
    hub.repositories["lab/config"] = {"config.json": FILES["config.json"]}
    hub.repositories["lab/other"] = FILES | {"config.json": b"{}"}
    for name in ("lab/words", "lab/config", "lab/other"):
        with pytest.raises(EncoderError, match=f"{name} holds no timm or transformers model"):
            fetch(name, download=True)
    with pytest.raises(EncoderError, match="lab/typo does not exist, or is private"):
        fetch("lab/typo", download=True)


def test_failing_hub_is_asked_once(hub):
    hub.refusal = (503, "")
    with pytest.raises(EncoderError, match=r"status 503.*Other encoders"):
        fetch(DINO, download=True)
    assert len(hub.requests) == 1


def test_offline_download_is_explained(hub, monkeypatch):
    monkeypatch.setattr(HubHandler, "do_HEAD", lambda _: None)
    with pytest.raises(EncoderError, match=r"cannot be reached.*dinov2-small=/path"):
        fetch(DINO, download=True)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(EncoderError, match="HF_HUB_OFFLINE"):
        fetch(DINO, download=True)
