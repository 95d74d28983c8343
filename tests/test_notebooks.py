import json
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

NOTEBOOKS = sorted(Path(__file__).parent.parent.glob("notebooks/*.ipynb"))


def run(path):
    names = {}
    for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]:
        if cell["cell_type"] == "code":
            assert not cell["outputs"], "Clear the outputs before committing a notebook."
            exec(compile("".join(cell["source"]), path.name, "exec"), names)
    plt.close("all")
    return names


@pytest.mark.parametrize("path", NOTEBOOKS[1:], ids=lambda path: path.stem)
def test_a_notebook_runs_and_its_assertions_hold(path, request):
    if "tweedie_likelihood" in path.read_text(encoding="utf-8"):
        request.getfixturevalue("optimised")
    run(path)


def test_the_live_boosters_controls_work():
    names, shown = run(NOTEBOOKS[0]), set()
    for button, count in ("add", 10), ("run", 210), ("reset", 0), ("add", 10):
        names[button].click()
        assert names["status"].value.startswith(f"{count} trees")
        shown.add(bytes(names["image"].value))
    names["rate"].value = 0.5
    assert len(shown | {bytes(names["image"].value)}) == 4
