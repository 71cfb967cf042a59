"""Every Python block of the manual runs, on small budgets. A page's blocks run in order and share their names."""

import pkgutil
import re
import textwrap
from pathlib import Path

import pytest

from sr_agents import Dataset
from sr_agents.agents.base import Agent

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^( *)```py(?:thon)?\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", ROOT / "envs/README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_CODE = [page.relative_to(ROOT).as_posix() for page in PAGES if BLOCK.search(page.read_text("utf-8"))]


@pytest.fixture
def small_budgets(monkeypatch):
    learn, learn_offline, collect, generate = Agent.learn, Agent.learn_offline, Dataset.collect, Dataset.generate

    def short_learn(self, total_timesteps, *args, **kwargs):
        return learn(self, min(total_timesteps, 600), *args, **kwargs)

    def short_learn_offline(self, dataset, total_timesteps=None, *args, **kwargs):
        return learn_offline(self, dataset, min(total_timesteps or 12, 12), *args, **kwargs)

    def short_collect(env, n_steps, *args, **kwargs):
        return collect(env, min(n_steps, 20_000), *args, **kwargs)

    def short_generate(*args, **kwargs):
        return generate(*args, **kwargs | {"episodes": 30})

    monkeypatch.setattr(Agent, "learn", short_learn)
    monkeypatch.setattr(Agent, "learn_offline", short_learn_offline)
    monkeypatch.setattr(Dataset, "collect", short_collect)
    monkeypatch.setattr(Dataset, "generate", short_generate)


@pytest.mark.filterwarnings("ignore::UserWarning")  # such as of goals that so little data does not reach
@pytest.mark.parametrize("page", WITH_CODE)
def test_the_code_runs(page, small_budgets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / page).read_text("utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(2))  # so that a traceback shows the page's own line
        exec(compile(lines_before + textwrap.dedent(block[2]), ROOT / page, "exec"), names)


def test_each_function_that_the_papers_page_names_exists():
    table = (ROOT / "docs/paper.md").read_text("utf-8").split("## Where each equation is")[1].split("\n## ")[0]
    names = re.findall(r"`((?:agents|formulas|losses|data|tasks|networks)\.[\w.]+)`", table)
    assert len(names) > 10 and all(pkgutil.resolve_name(f"sr_agents.{name}") for name in names)
