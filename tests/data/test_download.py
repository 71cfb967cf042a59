"""The official files' downloader, against a loopback server only."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gymnasium as gym
import numpy as np
import ogbench.utils
import pytest

from sr_agents.data import download
from sr_agents.data.download import URL_VARIABLE, official_file
from sr_agents.data.sources.ogbench_names import OFFICIAL_NAMES, env_id_of, ogbench_env_id_of

NAME = "pointmaze-medium-navigate-v0"


def npz_bytes():
    file = io.BytesIO()
    np.savez(file, observations=np.arange(6.0).reshape(3, 2), actions=np.ones((3, 2)), terminals=[0, 0, 1])
    return file.getvalue()


CONTENT = npz_bytes()
# The first folder of the URL picks the status, the stated length and the body.
REPLIES = {
    "good": (200, len(CONTENT), CONTENT),
    "mirror": (200, len(CONTENT), CONTENT),
    "missing": (404, 0, b""),
    "short": (200, len(CONTENT) + 1, CONTENT),
    "cut-with-no-length": (200, None, CONTENT[:-30]),
    "web-page": (200, 6, b"<html>"),
    "empty": (200, 0, b""),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requested.append(self.path)
        behaviour = self.path.split("/")[1]
        if behaviour == "silent":
            self.server.finished.wait()
            return
        status, length, body = REPLIES[behaviour]
        self.send_response(status)
        if length is not None:
            self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Stands in for OGBench's host and the user's home in every test."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requested, server.finished = [], threading.Event()
        monkeypatch.setattr(ogbench.utils, "DATASET_URL", f"{server.url}/good")
        monkeypatch.delenv(URL_VARIABLE, raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.setenv("USERPROFILE", str(tmp_path))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


def test_ogbench_itself_finds_and_reads_the_downloaded_files(server):
    official_file(NAME)
    official_file(NAME, validation=True, progress_bar=True)
    train, _ = ogbench.make_env_and_datasets(NAME, dataset_only=True)
    assert train["next_observations"].tolist() == [[2, 3], [4, 5]]
    assert server.requested == [f"/good/{NAME}.npz", f"/good/{NAME}-val.npz"]


def test_a_local_folder_is_used_as_it_is(server, tmp_path):
    path = tmp_path / f"{NAME}.npz"
    path.write_bytes(CONTENT)
    assert official_file(NAME, dataset_dir=str(tmp_path)) == path
    assert server.requested == []
    assert list(tmp_path.iterdir()) == [path]


def test_the_argument_overrides_the_variable_which_overrides_the_host(server, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, f"{server.url}/mirror/")
    official_file(NAME)
    official_file(NAME, validation=True, base_url=f"{server.url}/good")
    assert server.requested == [f"/mirror/{NAME}.npz", f"/good/{NAME}-val.npz"]


@pytest.mark.parametrize("fault", ["missing", "short", "cut-with-no-length", "web-page", "empty", "silent"])
def test_a_failed_download_says_so_and_leaves_nothing(server, tmp_path, monkeypatch, fault):
    if fault == "silent":
        monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.1)
    with pytest.raises(OSError, match=r"\AThe download of .* failed .*Dataset\.generate.*\Z"):
        official_file(NAME, dataset_dir=tmp_path, base_url=f"{server.url}/{fault}")
    assert [path for path in tmp_path.iterdir() if path.suffix != ".lock"] == []
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 30)
    assert official_file(NAME, dataset_dir=tmp_path).read_bytes() == CONTENT


def test_concurrent_callers_share_one_download(server):
    with ThreadPoolExecutor(4) as pool:
        contents = list(pool.map(lambda _: official_file(NAME).read_bytes(), range(4)))
    assert contents == [CONTENT] * 4
    assert len(server.requested) == 1


@pytest.mark.parametrize("typo", ["pointmaze-medium-navigat-v0", "pointmaze-meduim-navigate-v0", NAME[:-3]])
def test_a_mistyped_name_is_refused_before_any_work(server, tmp_path, typo):
    with pytest.raises(ValueError, match=f"Did you mean '{NAME}'"):
        official_file(typo)
    assert server.requested == []
    assert list(tmp_path.iterdir()) == []


def test_a_folder_given_as_the_base_url_is_refused(tmp_path):
    with pytest.raises(ValueError, match="dataset_dir"):
        official_file(NAME, base_url=str(tmp_path))


def test_every_dataset_names_a_registered_env():
    assert env_id_of("pointmaze-giant-navigate-v0") == "SR/pointmaze-giant-v0"
    assert env_id_of("scene-play-v0") == "SR/scene-v0"
    for name in OFFICIAL_NAMES:
        assert ogbench_env_id_of(name) in gym.registry
        assert env_id_of(name) in gym.registry
