import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def files_under(folder):
    paths = (path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(ROOT).as_posix() for path in paths}


def test_a_wheel_built_from_the_sdist_holds_everything_and_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for folder in ("sr_agents", "envs"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "setup.cfg", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info" not in name}
        folder = next(name for name in wheel.namelist() if name.endswith("METADATA")).removesuffix("METADATA")
        assert wheel.read(f"{folder}licenses/LICENSE").startswith(b"MIT License")
        needs = [line for line in wheel.read(f"{folder}METADATA").decode().splitlines() if "Requires-Dist" in line]
        assert all("extra ==" in line for line in needs if "mujoco" in line)
        wheel.extractall(tmp_path / "installed")
    definitions = {name.replace("envs/", "sr_agents/envs/assets/", 1) for name in files_under("envs")}
    assert shipped == files_under("sr_agents") | definitions

    script = """
import gymnasium as gym
from sr_agents.envs.definitions import definitions_folder
gym.make("SR/FourRooms-v0").reset()
print(definitions_folder())
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "installed", capture_output=True, text=True)
    assert Path(result.stdout.strip()) == tmp_path / "installed/sr_agents/envs/assets"


def test_the_tests_mirror_the_package():
    def folders(top):
        return {Path(name).parent.relative_to(top) for name in files_under(top) if name.endswith(".py")}

    ours, tested = folders("sr_agents"), folders("tests")
    assert tested <= ours and {folder for folder in ours if len(folder.parts) == 1} <= tested
