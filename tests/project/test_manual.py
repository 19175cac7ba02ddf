"""The manual's commands run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from twindex.cli import app

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_readme_and_the_tutorial_run_as_written(tmp_path, weights_folder, monkeypatch):
    """With the default descriptor, or offline with the one that stands in for it."""
    monkeypatch.setenv("TWINDEX_WEIGHTS", str(weights_folder or "none"))

    def run(*command):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    steps = re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M)
    printed = "".join(
        run(*(["bash", "-ec"] if kind == "sh" else ["python", "-c"]), code) for kind, code in steps
    )
    for expected in ("Version 3 restores 1.", "copy.jpg", "leaked.jpg", "(2 removed)", "south"):
        assert expected in printed
    assert re.search(r"desert/misfiled.jpg +0\.0", printed)

    # The first two lines set up the environment that runs this test, and the demo that the tutorial has run.
    first, second, *rest = "".join(blocks("README.md", "sh")).splitlines()
    assert (first.partition("#")[0].strip(), second) == ("make demo", ". .venv/bin/activate")
    assert "/03.jpg" in run("bash", "-ec", "\n".join(rest))
    assert "/03.jpg" in run("python", "-c", "".join(blocks("README.md", "python")))
    compared = "import twindex; assert (codes == twindex.open(root).codes()).all()"
    run("python", "-c", "".join(blocks("docs/format.md", "python")) + compared)
    assert (tmp_path / "results.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\(([^):]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}, (
                link
            )


def test_every_command_and_option_is_in_the_manual():
    reference, manual = (ROOT / "docs/cli.md").read_text(), "".join(page.read_text() for page in PAGES)
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`twindex {name}" in reference
        for option in (
            option for parameter in command.params for option in parameter.opts if option[0] == "-"
        ):
            assert option in manual, (name, option)
