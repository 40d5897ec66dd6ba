"""The code in the README and the docs runs, and their links lead somewhere."""

import re
import shutil
from importlib.util import find_spec

import pytest

from tests.support import ROOT, run_process, skip_unless_borrowing

PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
CODE = {
    name: "\n".join(re.findall(r"^```python\n(.*?)^```", path.read_text("utf-8"), re.M | re.S))
    for name, path in PAGES.items()
}


@pytest.mark.parametrize("name", [name for name, code in CODE.items() if code])
def test_code_runs(name, tmp_path):
    if "import torch" in CODE[name] and not find_spec("torch"):
        pytest.skip("needs PyTorch")
    if "from_dlpack" in CODE[name]:
        skip_unless_borrowing()
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "page.py").write_text(CODE[name], "utf-8")
    run_process("page.py", cwd=tmp_path)


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)", PAGES[name].read_text("utf-8"))
    assert [target for target in targets if not (PAGES[name].parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES["README.md"].read_text("utf-8")
    assert [name for name in PAGES if name != "README.md" and f"docs/{name}" not in readme] == []


def test_the_users_pages_stay_short():
    others = ("api.md", "architecture.md", "contributing.md")
    pages = [path for name, path in PAGES.items() if name not in others]
    assert sum(len(path.read_text("utf-8").split()) for path in pages) <= 20_000
