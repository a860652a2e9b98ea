import os
import re

import pytest

from keryx.tools.errors import ToolError
from keryx.tools.files import list_files, read_file
from tests.tools.steps import in_step


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    root = tmp_path / "work"
    for name in ("notes.txt", "docs/a.md", ".env", ".git/config", "data/env", "../outside.txt"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"text of {name}")
    links = {"out": "../outside.txt", "up": "..", "env": ".env", "home": "data", "loop": "loop"}
    for name, target in (links | {"alias": "notes.txt"}).items():
        (root / name).symlink_to(target)
    monkeypatch.chdir(root)
    with in_step({"home": "data"}):
        yield root


def test_files_in_the_working_folder_are_read(folder):
    for path in ("notes.txt", "./docs/../notes.txt", "alias", str(folder / "notes.txt")):
        assert read_file(path) == "text of notes.txt"


@pytest.mark.parametrize(
    "path", ["../outside.txt", "out", "up/outside.txt", "docs/../..", "../nil"]
)
@pytest.mark.parametrize("reader", [read_file, list_files])
def test_nothing_outside_the_working_folder_is_read(reader, path):
    with pytest.raises(ToolError, match="outside the working folder"):
        reader(path)


@pytest.mark.parametrize(
    "path", [".env", "env", ".git", ".git/config", "data", "data/env", "home/env"]
)
@pytest.mark.parametrize("reader", [read_file, list_files])
def test_hidden_files_and_the_home_folder_are_refused(reader, path):
    with pytest.raises(ToolError, match="secrets"):
        reader(path)


def test_a_listing_shows_only_what_may_be_read():
    assert set(list_files().split("\n")) - {"loop"} == {"alias", "docs/", "notes.txt"}


def test_a_long_listing_is_cut(folder):
    for number in range(250):
        (folder / "docs" / f"{number}.txt").touch()
    assert list_files("docs").endswith("(51 more)")


def test_a_near_miss_is_told_the_right_path(folder):
    for path in (str(folder.parent / "user/docs/a.md"), "project/docs/a.md"):
        with pytest.raises(ToolError, match=r"Did you mean 'docs/a\.md'"):
            read_file(path)
    with pytest.raises(ToolError, match=r"Did you mean 'notes\.txt'"):
        read_file("note.txt")


def test_what_is_not_a_text_file_is_refused(folder):
    (folder / "image.png").write_bytes(b"\x89PNG\0\0")
    os.mkfifo(folder / "pipe")
    refusals = {"image.png": "binary", "pipe": "regular", "docs": "list_files", "a\0b": "valid"}
    for path, words in (refusals | {"loop": "exist", "n" * 5000: "cannot be read"}).items():
        with pytest.raises(ToolError, match=words):
            read_file(path)


def test_a_long_file_is_read_in_pages_that_join_up(folder):
    text = "a" + "é€" * 5000
    (folder / "long.txt").write_text(text, "utf-8")
    pages = [read_file("long.txt")]
    while more := re.search(r"\n\(.*offset (\d+)\.\)$", pages[-1]):
        pages[-1:] = [pages[-1][: more.start()], read_file("long.txt", int(more[1]))]
    assert len(pages) == 5
    assert "".join(pages) == text
