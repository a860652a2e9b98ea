import re

import pytest

from keryx.settings import Settings
from tests.support.cluster import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_lists_every_setting_with_its_default():
    page = (ROOT / "docs/settings.md").read_text()
    listed = dict(re.findall(r"^\| `KERYX_(\w+)` \| `?(.*?)`? \|", page, re.MULTILINE))
    defaults = {
        n: "" if f.default is None else str(f.default) for n, f in Settings.model_fields.items()
    }
    assert {n.lower(): d.lower() for n, d in listed.items()} == {
        n: d.lower() for n, d in defaults.items()
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_test_that_holds_a_guarantee_exists():
    named = re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text())
    code = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named
    assert [name for name in named if f"def {name}(" not in code] == []
