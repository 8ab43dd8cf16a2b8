"""Install a wheel in a fresh environment outside the checkout, and use it there as a newcomer would."""

import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urljoin, urlsplit
from urllib.request import ProxyHandler, build_opener

SOURCES = Path(__file__).resolve().parents[1] / "python"


def check_contents(wheel):
    """Files that are not Python, such as templates, get into a wheel only if pyproject.toml lists them."""
    files = (path for path in (SOURCES / "mpfast").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as archive:
        if missing := {path.relative_to(SOURCES).as_posix() for path in files} - set(archive.namelist()):
            sys.exit(f"{wheel.name} lacks {', '.join(sorted(missing))}")


def try_out(wheel, folder):
    venv.create("environment", with_pip=True)
    install = [folder / "environment/bin/pip", "install", "--quiet", "--disable-pip-version-check"]
    mpfast = folder / "environment/bin/mpfast"
    subprocess.run([*install, wheel], check=True)
    subprocess.run([mpfast, "demo", "--frames", "60", "-o", "demo"], check=True)  # it must need no extra
    subprocess.run([mpfast, "runs", "demo"], check=True)
    subprocess.run([*install, f"{wheel}[view]"], check=True)
    with subprocess.Popen([mpfast, "view", "demo"], stdout=subprocess.PIPE, text=True) as viewer:
        try:
            try_viewer(viewer.stdout.readline().strip())
        finally:
            viewer.terminate()


def try_viewer(address):
    """Fetch the first page, each script that it names, and the table of runs."""
    opener = build_opener(ProxyHandler({}))  # the viewer is on this machine

    def fetch(path):
        with opener.open(urljoin(address, f"{path}?{urlsplit(address).query}"), timeout=120) as reply:
            return reply.read().decode()

    scripts = re.findall(r'<script[^>]* src="([^"?]+)', fetch("/"))
    if not (scripts and all(map(fetch, scripts)) and "finished" in fetch("/runs.csv") and fetch("/page.json")):
        sys.exit("The viewer does not show the demo's run")


if __name__ == "__main__":
    wheel = Path(sys.argv[1]).resolve()
    check_contents(wheel)
    os.environ.pop("PYTHONPATH", None)  # it could lead back to the checkout
    with TemporaryDirectory(prefix="mpfast-wheel-") as folder:
        os.chdir(folder)
        try_out(wheel, Path(folder))
    print(f"{wheel.name} works outside the checkout")
