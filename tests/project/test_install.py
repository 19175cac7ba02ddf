"""twindex works away from its checkout. The new environment borrows this one's dependencies."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(requirement, folder):
    """Returns the installed package's files."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flags = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--ignore-installed"]
    run(folder / "bin/python", "-m", "pip", "install", *flags, requirement)
    return {path.relative_to(site) for path in (site / "twindex").rglob("*") if path.is_file()}


def test_the_demo_runs_from_a_wheel_and_a_git_url_installs_the_same(tmp_path):
    clone, away = tmp_path / "clone", tmp_path / "away"
    shutil.copytree(ROOT / "pipeline", clone / "pipeline", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "commit",
        "-m",
        "Copy",
        cwd=clone,
    )
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", clone)

    expected = {
        path.relative_to(clone / "pipeline") for path in (clone / "pipeline").rglob("*") if path.is_file()
    }
    assert install(f"git+{clone.as_uri()}", tmp_path / "from-git") == expected
    assert install(next(tmp_path.glob("dist/*.whl")), tmp_path / "from-wheel") == expected
    shutil.rmtree(clone)
    away.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    printed = run(tmp_path / "from-wheel/bin/twindex", "demo", cwd=away, env=environment)
    assert "Version 1: 240 items" in printed
    assert (away / "twindex-demo/gallery.html").exists()
    assert list((tmp_path / "from-wheel").rglob("*.nbc"))  # so it was that copy which ran
