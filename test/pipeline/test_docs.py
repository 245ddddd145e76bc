import re
from pathlib import Path

import cv2
import pytest

from docs import api_page, settings_page
from fruit_perception.simulation import scenes

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("generator", [api_page, settings_page])
def test_generated_page_is_current(generator):
    assert generator.PAGE.read_text("utf-8") == "\n".join(generator.generate_lines()), (
        f"run {generator.__file__}"
    )


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_page_links_resolve(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_library_example_runs(tmp_path, monkeypatch):
    frame, variables = scenes.still(5).frame, {}
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("left.png", frame.image)
    cv2.imwrite("right.png", frame.ranging.image)
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text("utf-8"), re.S)[1], variables)
    assert len(variables["result"].fruits) == 5
