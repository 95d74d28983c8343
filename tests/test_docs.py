import re
from pathlib import Path

import pytest

import fsboost as fb
from fsboost.boosting.settings import FIT_DEFAULTS

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.parametrize("name", [name for name, text in PAGES.items() if "```python" in text])
def test_the_examples_run_and_their_assertions_hold(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGES[name], re.S))
    exec(compile(code, name, "exec"), {"__name__": "example"})


def test_every_public_name_and_setting_is_documented():
    text = "".join(PAGES.values())
    expected = [f"fb.{name}" for name in fb.__all__]
    expected += [f"`{name}(" for name in fb.losses.__all__]
    expected += [f"| `{name}` |" for name in FIT_DEFAULTS]
    assert [name for name in expected if name not in text] == []
