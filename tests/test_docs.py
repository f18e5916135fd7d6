"""Every code sample in the README and the manual runs, and the reference is complete."""

import re
import shlex
import sys
import types
from pathlib import Path

import pytest

import highline as hl
from highline.cli.main import main

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r'^```(\w+)(?: title="(.+)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)
PAGES = {
    path.name: BLOCK.findall(path.read_text(encoding="utf-8"))
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


def commands(code):
    """The arguments of each `highline` command. Installs and long checks are left to CI."""
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("highline ")]


def is_runnable(language, title, code):
    return language == "python" or title or (language == "sh" and commands(code))


@pytest.mark.parametrize(
    "page", [n for n, blocks in PAGES.items() if any(is_runnable(*b) for b in blocks)]
)
def test_samples_run(page, tmp_path, monkeypatch):
    """A page's blocks run in order, as in a notebook. One with a title is saved as that file."""
    monkeypatch.chdir(tmp_path)
    notebook = types.ModuleType("notebook")
    monkeypatch.setitem(sys.modules, notebook.__name__, notebook)
    for language, title, code in PAGES[page]:
        if title:
            Path(title).write_text(code, encoding="utf-8")
        if language == "python":
            exec(compile(code, page, "exec"), vars(notebook))
        for arguments in commands(code) if language == "sh" else ():
            assert main(arguments) == 0, arguments


def test_the_reference_lists_every_public_name():
    listed = set(
        re.findall(r"^::: highline\.(\S+)", (ROOT / "docs/reference.md").read_text(), re.M)
    )
    modules = "minibatch", "optim"
    inner = {f"{module}.{name}" for module in modules for name in getattr(hl, module).__all__}
    assert listed == {*hl.__all__, *inner} - {"__version__", *modules}


def test_pages_that_are_named_outside_the_manual_exist():
    """The manual's own build checks only the links within it."""
    folders = "highline", "validation", "figures"
    files = [*ROOT.glob("*.md"), *(path for f in folders for path in (ROOT / f).rglob("*.py"))]
    text = "".join(path.read_text(encoding="utf-8") for path in files)
    links = re.findall(r"\b(docs/[\w-]+\.md)(?:#([\w-]+))?", text)
    assert links
    for page, anchor in links:
        headings = re.findall(r"^#+ (.+)", (ROOT / page).read_text(encoding="utf-8"), re.M)
        anchors = ["-".join(re.findall(r"[\w-]+", heading.lower())) for heading in headings]
        assert not anchor or anchor in anchors, (page, anchor)
