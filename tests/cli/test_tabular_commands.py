import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from sr_agents import SR
from sr_agents.cli.plot import app


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.zip"
    SR("MlpPolicy", "SR/Walls5x5-v0", seed=0).learn(500).save(path)
    return path


@pytest.mark.parametrize(
    "line",
    [
        "place-fields MODEL SR/Walls5x5-v0",
        "eigenvectors MODEL SR/Walls5x5-v0 --count 2",
        "options MODEL SR/Walls5x5-v0 --count 2",
        "values MODEL SR/Walls5x5-v0 --goal 2,2",
        "advantage SR/Walls5x5-v0 --start 0,0 --goal 4,4",
        "error SR/Walls5x5-v0 --steps 500",
    ],
)
def test_each_kind_draws_a_picture(line, model, tmp_path):
    words = [str(model) if word == "MODEL" else word for word in line.split()]
    CliRunner().invoke(app, [*words, "--out", str(tmp_path / "plot.png")], catch_exceptions=False)
    red, _, blue, _ = np.asarray(Image.open(tmp_path / "plot.png")).T
    assert (red != blue).mean() > 0.002  # more than black text on white


def test_an_env_with_no_exact_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match="needs a grid"):
        CliRunner().invoke(app, ["error", "CartPole-v1", "--out", str(tmp_path / "a.png")], catch_exceptions=False)
