"""The hub's real client, against a stand-in for the hub on the loopback address."""

import json
from functools import partial
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import huggingface_hub
import pytest
from safetensors.numpy import save_file

from compjax import InputError, encoders
from compjax.encoders.hub import ModelFiles
from tests.encoders.checkpoints import clip_tensors, save_clip

COMMIT = "c0ffee" + "0" * 34
REFUSALS = {"gated": (403, "GatedRepo"), "absent": (401, "RepoNotFound"), "blocked": (403, "")}


@pytest.fixture
def fetched(tmp_path, monkeypatch):
    folder, downloads = save_clip(tmp_path / "model"), []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            *_, model, _, revision, file = self.path.split("/")
            status, code = REFUSALS.get(model, (200, ""))
            if status == 200 and revision not in ("main", COMMIT):
                status, code = 404, "RevisionNotFound"
            elif status == 200 and not (folder / file).is_file():
                status, code = 404, "EntryNotFound"
            body = (folder / file).read_bytes() if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", sha256(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return file, body

        def do_GET(self):
            file, body = self.do_HEAD()
            downloads.append(file)
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        download = partial(huggingface_hub.hf_hub_download, endpoint=endpoint, token=False)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield downloads
        server.shutdown()


def test_the_commit_is_recorded_and_a_control_fetches_no_weights(fetched):
    assert encoders.load("lab/clip", random_init=0).about["revision"] == COMMIT
    assert "model.safetensors" not in fetched
    assert encoders.load("lab/clip").about["revision"] == COMMIT
    assert "model.safetensors" in fetched


def test_a_cached_model_works_offline_and_another_is_unreachable(fetched, monkeypatch):
    online = encoders.load("lab/clip").about
    assert ModelFiles("lab/clip").find("other.json") is None
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert encoders.load("lab/clip").about == online
    assert ModelFiles("lab/clip").find("other.json") is None
    with pytest.raises(InputError, match=r"unreachable.*hf download lab/new"):
        encoders.load("lab/new")


def download(folder, monkeypatch):
    """Fetch the files that exist and ask for no others, as `hf download` does. Then go offline."""
    for file in folder.iterdir():
        huggingface_hub.hf_hub_download("lab/clip", file.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def test_a_downloaded_model_works_offline_whatever_its_files(fetched, tmp_path, monkeypatch):
    folder = tmp_path / "model"
    (folder / "model.safetensors").unlink()
    shard_of = {}
    for number, name in enumerate(clip_tensors()):
        shard_of[name] = f"model-{number % 2}.safetensors"
    for shard in set(shard_of.values()):
        tensors = {name: t for name, t in clip_tensors().items() if shard_of[name] == shard}
        save_file(tensors, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    processor = folder / "preprocessor_config.json"
    nested = {"image_processor": json.loads(processor.read_text())}
    (folder / "processor_config.json").write_text(json.dumps(nested))
    processor.unlink()
    download(folder, monkeypatch)
    assert encoders.load("lab/clip").about["revision"] == COMMIT


def test_weights_that_were_never_fetched_are_unreachable_offline(fetched, monkeypatch):
    encoders.load("lab/clip", random_init=0)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="unreachable"):
        encoders.load("lab/clip")


@pytest.mark.parametrize("whole", [True, False])
def test_a_partial_cache_may_hide_a_file(fetched, tmp_path, monkeypatch, caplog, whole):
    if whole:
        (tmp_path / "model/.gitattributes").write_text("*.safetensors filter=lfs")
    download(tmp_path / "model", monkeypatch)
    assert ModelFiles("lab/clip").optional_json("modules.json") is None
    assert ("whether lab/clip has a modules.json" in caplog.text) != whole


@pytest.mark.parametrize(
    ("name", "revision", "message"),
    [
        ("lab/gated", None, "is gated.*hf auth login"),
        ("lab/absent", None, "was not found"),
        ("lab/blocked", None, "is unreachable.*403"),
        ("lab/blocked", "refs/pr/1", "hf download lab/blocked --revision refs/pr/1 --local-dir"),
        ("lab/clip", "v9", "no revision 'v9'"),
        ("./models/clip", None, "neither a folder nor a hub name"),
    ],
)
def test_each_refusal_has_its_own_message(fetched, name, revision, message):
    with pytest.raises(InputError, match=message):
        encoders.load(name, revision=revision)
