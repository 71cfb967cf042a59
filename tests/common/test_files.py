"""Checkpoints and datasets under a full disk, a kill and damage.

A limit on file size makes the system itself fail a write, or kill the writer, at a chosen byte.
"""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from small_agents import grid, trained

from sr_agents import SR, Dataset

resource = pytest.importorskip("resource")

KILLED_WRITERS = """
import os, resource, signal, sys
import sr_agents
kind, source, target, *limits = sys.argv[1:]
new = getattr(sr_agents, kind).load(source)
for limit in map(int, limits):
    if not os.fork():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
        new.save(target)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(params=[SR, Dataset])
def versions(request, tmp_path):
    """The class, the path of an old file, and the path of a newer one."""
    for seed, name in enumerate(["old.file", "new.file"]):
        made = trained("SR").set_task(goal=seed) if request.param is SR else Dataset.collect(grid(), 600, seed=seed)
        made.save(tmp_path / name)
    return request.param, tmp_path / "old.file", tmp_path / "new.file"


def moments(path):
    return np.linspace(0, path.stat().st_size - 50, 6).astype(int).tolist()


def contents(loaded):
    if isinstance(loaded, SR):
        return loaded.q_values(np.arange(16)).tolist()
    return [getattr(loaded, name).tolist() for name in ("states", "rows", "actions", "rewards", "terminated")]


def test_a_full_disk_leaves_the_old_file_and_no_litter(versions):
    kind, old, new = versions
    before, loaded, usual = old.read_bytes(), kind.load(new), resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in moments(new):
        with pytest.raises(OSError, match="too large"):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
            try:
                loaded.save(old)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert old.read_bytes() == before and sorted(os.listdir(old.parent)) == ["new.file", "old.file"]


def test_a_kill_leaves_the_old_file_and_the_next_save_works(versions):
    kind, old, new = versions
    before = old.read_bytes()
    command = [sys.executable, "-c", KILLED_WRITERS, kind.__name__, new, old, *map(str, moments(new))]
    statuses = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert statuses == [str(-signal.SIGXFSZ)] * 6 and old.read_bytes() == before
    kind.load(new).save(old)
    assert contents(kind.load(old)) == contents(kind.load(new))


def test_damage_anywhere_is_harmless_or_named_in_one_line(versions):
    kind, path, _ = versions
    whole, expected, rng = path.read_bytes(), contents(kind.load(path)), np.random.default_rng(0)
    # A zip's structure is at its two ends.
    for position in [*range(150), *range(-450, 0), *rng.integers(len(whole), size=50)]:
        damaged = bytearray(whole)
        damaged[position] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            loaded = kind.load(path)
        except ValueError as error:
            assert path.name in str(error) and "\n" not in str(error)
        else:
            assert contents(loaded) == expected


@pytest.mark.parametrize("order", [("save", "save_replay_buffer"), ("save_replay_buffer", "save")])
def test_a_checkpoint_and_a_buffer_can_share_a_name_with_a_dot(order, tmp_path):
    model = trained("SR")
    for method in order * 2:
        getattr(model, method)(tmp_path / "gamma_0.9")
    assert len(list(tmp_path.iterdir())) == 2
    assert SR.load(tmp_path / "gamma_0.9").num_timesteps == 20 and len(Dataset.load(tmp_path / "gamma_0.9")) == 600


def test_a_file_of_another_kind_is_never_replaced(tmp_path):
    model = trained("SR")
    model.save_replay_buffer(tmp_path / "data.zip")
    (tmp_path / "notes.txt").write_text("mine")
    model.save(tmp_path / "notes.txt")
    with pytest.raises(FileExistsError, match="not a checkpoint"):
        model.save(tmp_path / "data.zip")
    assert (tmp_path / "notes.txt").read_text() == "mine" and len(Dataset.load(tmp_path / "data.zip")) == 600
