"""Downloading a pretrained encoder, from a stand-in for the Hugging Face Hub on this machine."""

import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from supermarket.engine.checkpoints.encoder_weights import find_encoder_weights
from supermarket.errors import UserError

SWITCH = "HF_HUB_DISABLE_TELEMETRY"
WEIGHTS = b"the weights"


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serves the model ``shop/encoder``. Gives each request's user agent, and the environment's switch at that time."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append((self.headers["User-Agent"], os.environ.get(SWITCH)))
            self.send_response(200 if self.path.startswith("/shop/encoder/") else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", "b" * 40)
            self.send_header("Content-Length", str(len(WEIGHTS)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(WEIGHTS)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield requests
        server.shutdown()


@pytest.mark.parametrize("hosts_value", [None, "0"])
def test_a_download_sends_no_telemetry_and_leaves_the_hosts_settings(hub, monkeypatch, hosts_value):
    monkeypatch.setattr(constants, SWITCH, False)
    monkeypatch.delenv(SWITCH, raising=False)
    if hosts_value is not None:
        monkeypatch.setenv(SWITCH, hosts_value)

    assert find_encoder_weights("shop/encoder").read_bytes() == WEIGHTS
    with pytest.raises(UserError, match="Cannot download the encoder shop/other"):
        find_encoder_weights("shop/other")

    # With telemetry on, the client names the installed release of PyTorch.
    assert hub and all("torch" not in user_agent and switch == "1" for user_agent, switch in hub)
    assert os.environ.get(SWITCH) == hosts_value and constants.HF_HUB_DISABLE_TELEMETRY is False
