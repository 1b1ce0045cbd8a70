"""Hub ids, against a small hub on loopback."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from models import greedy_tokens, save_tiny
from support import document, free_port, rooftop, sets

COMMIT = "1" * 40
ERRORS = {"gated": (403, "GatedRepo"), "missing": (404, "RepoNotFound"), "barred": (403, ""), "busy": (503, "")}


@pytest.fixture
def hub(tmp_path):
    folder = Path(save_tiny(tmp_path / "model", sharded=True))
    (folder / "modeling.py").write_text("raise SystemExit")
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            path = self.path.partition("?")[0]
            asked.append(path)
            if error := next((error for name, error in ERRORS.items() if f"/org/{name}/" in path), None):
                return error[0], b"", {"X-Error-Code": error[1]}
            files = [
                {"rfilename": each.name, "path": each.name, "size": each.stat().st_size} for each in folder.iterdir()
            ]
            if "/tree/" in path:
                return 200, json.dumps([each | {"type": "file", "oid": COMMIT} for each in files]).encode(), {}
            if path.startswith("/api/"):
                return 200, json.dumps({"id": "org/tiny", "sha": COMMIT, "siblings": files}).encode(), {}
            if not (file := folder / path.rpartition("/")[2]).exists():
                return 404, b"", {}
            body = file.read_bytes()
            return 200, body, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest()}

        def do_HEAD(self):
            status, body, headers = self.answer()
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            return body

        def do_GET(self):
            body = self.do_HEAD()
            time.sleep(0.7 if self.path.endswith("safetensors") else 0)
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield env_for(server.server_port, tmp_path), str(folder), asked
        server.shutdown()


def env_for(port, folder):
    return {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HUB_CACHE": str(folder / "cache"), "NO_PROXY": "127.0.0.1"}


def test_a_model_is_downloaded_once_with_progress_and_without_its_code(hub, tmp_path):
    env, folder, asked = hub
    config = Path(folder, "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"vision_config": {"depth": 2}}))
    flags = ["run", "decode", *sets(model="org/tiny", prompt="a", kernels="torch"), "--seconds", 0.2, "--device", "cpu"]
    (result,) = document(*flags, "--record", tmp_path / "log", env=env, status=0)["results"]
    assert result["token_ids"] == greedy_tokens(folder, "a", len(result["token_ids"]))
    assert "simplified shape, without the model's vision part" in result["notes"][0]
    events = map(json.loads, (tmp_path / "log").read_text().splitlines())
    assert any(each.get("text") == "downloading tiny" and "share" in each for each in events)
    assert not any(path.endswith(".py") for path in asked)
    asked.clear()
    rooftop(*flags, *sets(model="https://huggingface.co/org/tiny/tree/main"), env=env, status=0)
    assert asked == []


def test_a_prediction_fetches_only_the_config_and_the_quantisation_beside_it(hub):
    env, folder, asked = hub
    Path(folder, "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
    answer = document("predict", "decode", *sets(model="org/tiny"), "--gpu", "b200", env=env, status=0)
    assert answer["model"]["weight_formats"] == ["NVFP4"]
    assert {path.rpartition("/")[2] for path in asked if "/resolve/" in path} == {"config.json", "hf_quant_config.json"}


@pytest.mark.parametrize("algorithm", ["FP8", None])
def test_a_config_that_another_tool_cached_is_sized_only_once_the_hub_has_told_its_format(hub, tmp_path, algorithm):
    env, folder, asked = hub
    env |= {"XDG_CACHE_HOME": str(tmp_path / "ours")}
    if algorithm:
        Path(folder, "hf_quant_config.json").write_text(json.dumps({"quantization": {"quant_algo": algorithm}}))
    hf_hub_download("org/tiny", "config.json", cache_dir=env["HF_HUB_CACHE"], endpoint=env["HF_ENDPOINT"])
    flags = ["predict", "decode", *sets(model="org/tiny"), "--gpu", "b200"]
    offline = document(*flags, env=env | {"HF_HUB_OFFLINE": "1"}, status=0)
    assert offline["weight_bytes"] is offline["fits"] is None and "hf_quant_config.json" in offline["withheld"][0]
    answer = document(*flags, env=env, status=0)
    assert answer["fits"] and answer["model"]["weight_formats"] == (["fp8"] if algorithm else [])
    asked.clear()
    assert document(*flags, env=env, status=0) == answer and asked == []


def test_a_server_that_found_no_quantisation_file_spares_asking_again(hub, tmp_path):
    env = hub[0] | {"XDG_CACHE_HOME": str(tmp_path / "ours"), "HF_HUB_OFFLINE": "1"}
    config = Path(
        hf_hub_download("org/tiny", "config.json", cache_dir=env["HF_HUB_CACHE"], endpoint=env["HF_ENDPOINT"])
    )
    absent = config.parents[2] / ".no_exist" / config.parent.name / "hf_quant_config.json"
    absent.parent.mkdir(parents=True)
    absent.touch()
    assert document("predict", "decode", *sets(model="org/tiny"), "--gpu", "b200", env=env, status=0)["fits"]


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [("gated", 1, "is gated"), ("missing", 2, "no such model"), ("barred", 1, "HTTP 403"), ("busy", 1, "HTTP 503")],
)
def test_what_the_hub_refuses_is_explained(hub, name, status, words):
    assert (
        words
        in rooftop("run", "decode", *sets(model=f"org/{name}"), "--device", "cpu", env=hub[0], status=status).stderr
    )


@pytest.mark.parametrize(("offline", "words"), [("0", "Check the network"), ("1", "HF_HUB_OFFLINE")])
def test_no_network(offline, words, tmp_path):
    env = env_for(free_port(), tmp_path) | {"HF_HUB_OFFLINE": offline}
    assert words in rooftop("run", "decode", *sets(model="org/tiny"), "--device", "cpu", env=env, status=1).stderr


@pytest.mark.parametrize(
    ("offline", "cached", "words"),
    [("0", [], "Check the network"), ("1", [], "HF_HUB_OFFLINE"), ("0", ["tokenizer.json"], "Check the network")],
)
@pytest.mark.slow
def test_a_half_cached_model_blames_the_network_and_hides_its_password(offline, cached, words, tmp_path):
    folder, repository = Path(save_tiny(tmp_path / "model")), tmp_path / "cache" / "models--org--tiny"
    (repository / "snapshots" / COMMIT).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    for name in ("config.json", *cached):
        (folder / name).rename(repository / "snapshots" / COMMIT / name)
    env = env_for(free_port(), tmp_path) | {"HF_HUB_OFFLINE": offline}
    env["HF_ENDPOINT"] = env["HF_ENDPOINT"].replace("//", "//ada:s3cr3t@")
    said = rooftop("run", "decode", *sets(model="org/tiny"), "--device", "cpu", env=env, status=1).stderr
    assert words in said and "s3cr3t" not in said
