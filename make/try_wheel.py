"""Install a wheel in a fresh environment outside the checkout, and use it there as a newcomer would."""

import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

SOURCES = Path(__file__).resolve().parents[1] / "python"


def check_contents(wheel):
    """Files that are not Python, such as templates, get into a wheel only if pyproject.toml lists them."""
    files = (path for path in (SOURCES / "mpfast").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as archive:
        if missing := {path.relative_to(SOURCES).as_posix() for path in files} - set(archive.namelist()):
            sys.exit(f"{wheel.name} lacks {', '.join(sorted(missing))}")


def try_out(wheel, folder):
    venv.create("environment", with_pip=True)
    programs = folder / "environment/bin"
    subprocess.run([programs / "pip", "install", "--quiet", "--disable-pip-version-check", wheel], check=True)
    subprocess.run([programs / "mpfast", "demo", "--frames", "60", "-o", "demo"], check=True)
    if not (folder / "demo/results/report.html").stat().st_size:
        sys.exit("The demo's report is empty")


if __name__ == "__main__":
    wheel = Path(sys.argv[1]).resolve()
    check_contents(wheel)
    os.environ.pop("PYTHONPATH", None)  # it could lead back to the checkout
    with TemporaryDirectory(prefix="mpfast-wheel-") as folder:
        os.chdir(folder)
        try_out(wheel, Path(folder))
    print(f"{wheel.name} works outside the checkout")
