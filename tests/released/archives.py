"""Unpacks what an earlier release stored. Each archive was written in a folder /beamtime."""

import csv
import json
import tarfile
from pathlib import Path

from mpfast.commands.main import main
from mpfast.results.inputs import InputState


def unpack(release, inputs, *naming_them):
    """Unpacks into the working folder, and puts the new place and time of the `inputs` into the files."""
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            Path(member.name).parent.mkdir(parents=True, exist_ok=True)
            Path(member.name).write_bytes(archive.extractfile(member).read())
    digest = InputState(map(Path, inputs), {}).summary()["digest"]
    old_digest = json.loads(Path("found/summary.json").read_text())["input_state"]["digest"]
    for path in map(Path, ("found/summary.json", "found/frames.csv", "found/hits.lst", *naming_them)):
        path.write_text(path.read_text().replace("/beamtime", str(Path.cwd())).replace(old_digest, digest))
    return json.loads(Path("expected.json").read_text())


def mpfast(words):
    return main(words.split())


def cells(folder, *names):
    with Path(folder, "frames.csv").open(newline="") as table:
        return [[row[name] for name in names] for row in csv.DictReader(table)]
