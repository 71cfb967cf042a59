"""Finding the environment definitions that ship as data."""

import tomllib
from pathlib import Path
from typing import Any


def definitions_folder() -> Path:
    """`assets/` in an installed package; in a checkout, where that is absent, the top-level `envs/`."""
    here = Path(__file__).resolve().parent
    installed = here / "assets"
    return installed if installed.is_dir() else here.parents[1] / "envs"


def shipped_layouts() -> dict[str, Path]:
    """The file of each shipped layout, by name."""
    return {path.stem: path for path in sorted((definitions_folder() / "layouts").glob("*.txt"))}


def read_table(name: str) -> dict[str, Any]:
    """The contents of the shipped `<name>.toml`."""
    return tomllib.loads((definitions_folder() / f"{name}.toml").read_text(encoding="utf-8"))
