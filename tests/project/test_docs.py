"""Every example in the README and the manual runs, top to bottom, in an empty folder."""

import re
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot

from oblong.cli import main

ROOT = Path(__file__).parents[2]
BLOCKS = re.compile(r"^```(python|console)\n(.*?)^```", re.M | re.S)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if re.search(r"^```python|^\$ oblong ", page.read_text(encoding="utf-8"), re.M)
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in BLOCKS.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        for command in re.findall(r"^\$ oblong (.*)", code.replace("\\\n", ""), re.M):
            assert main(shlex.split(command, comments=True)) == 0, command
    pyplot.close("all")
    if page.name in ("README.md", "cohort-study.md", "panel-studies.md"):
        [shown] = re.findall(r"^```text\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)
        assert shown in capsys.readouterr().out
