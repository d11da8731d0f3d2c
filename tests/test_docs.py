"""Every example in the README and the manual runs, page by page, in a folder of its own."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from streampca._cli.group import group
from tests import manual_files
from tests.public import main
from tests.systems import not_on_windows

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(python|sh|toml)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
TOOL = re.compile(r"import (scanpy|hyperspy|faiss)\b")  # only `make test-tools` installs these
COMMAND = re.compile(r"^streampca ([^|<>;&$\\\n]*)$", re.MULTILINE)  # a line with nothing more


def bash(code):
    done = subprocess.run(["bash", "-euc", code], capture_output=True, text=True)
    assert done.returncode == 0, f"{code}\n{done.stderr}"
    return done.stdout


def run_shell(code):
    """Bash expands a command's words, but it runs in this process, which saves its imports."""
    for at, piece in enumerate(COMMAND.split(code)):
        if at % 2:
            assert main(bash(f"printf '%s\\n' {piece}").splitlines()) == 0, piece
        else:
            bash(piece)


@not_on_windows("bash")
@pytest.mark.filterwarnings("default::streampca.StreamPCAWarning")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MPLBACKEND", "agg")
    if page.stem not in ("README", "tutorial", "recipes"):  # these make their own data
        manual_files.write_all()
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if (tool := TOOL.match(code)) and not find_spec(tool[1]):
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "toml":  # its first line is a comment with its name
            Path(code.split()[1]).write_text(code)
        elif page.name == "README.md":  # by the installed program, as a new user runs it
            bash(code)
        else:
            run_shell(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ], link


def test_the_manual_describes_every_public_name():
    import streampca

    manual = "".join(page.read_text("utf-8") for page in PAGES)
    # The manual lists the public members of a Source, and says that its others are internal.
    owners = streampca.Model, streampca.RotatedModel, streampca.Moments
    names = {*streampca.__all__, *streampca.plot.__all__}
    names |= {
        name for owner in owners for name in [*dir(owner), *getattr(owner, "__annotations__", ())]
    }
    public = {name for name in names if not name.startswith("_")}
    assert {name for name in public if not re.search(rf"[`.]{name}\b", manual)} == set()


def test_the_reference_has_every_command_and_each_flag_in_one_row():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert all(f"| `{name}" in reference for name in group.commands)
    options = (param for command in group.commands.values() for param in command.params)
    flags = {flag for it in options for flag in (*it.opts, *it.secondary_opts) if flag[0] == "-"}
    rows = [line for line in reference.splitlines() if line.startswith("|")]
    counts = {it: sum(bool(re.search(rf"`{it}[` ]", row)) for row in rows) for it in flags}
    assert {flag: count for flag, count in counts.items() if count != 1} == {}
