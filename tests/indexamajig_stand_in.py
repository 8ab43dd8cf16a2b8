"""Stands in for CrystFEL's indexamajig on simulated runs, and "indexes" exactly the frames whose truth is a hit.

It opens its files and reads the frames as CrystFEL would, so a wrong path or a missing HDF5 plugin makes it fail.
It cannot show that CrystFEL accepts the other options, or that the peaks are good enough to index.
"""

import argparse
from pathlib import Path

import h5py

parser = argparse.ArgumentParser(allow_abbrev=False)
for option in "-i", "-g", "-p", "-o":
    parser.add_argument(option, type=Path, required=True)
parser.add_argument("--peaks", required=True)
args, _ = parser.parse_known_args()
assert "data = /entry_1/data_1/data" in args.g.read_text() and "unit cell" in args.p.read_text()
assert args.peaks == "cxi" or "mask" in args.g.read_text(), "CrystFEL's own search finds nothing without a mask"

with args.o.open("w") as stream:
    print("CrystFEL stream format 2.3", file=stream)
    for name in args.i.read_text().splitlines():
        with h5py.File(name) as file:
            assert args.peaks != "cxi" or "entry_1/result_1/nPeaks" in file
            origin = file.get("entry_1/origin_1")
            for event, _ in enumerate(file["entry_1/data_1/data"]):
                run, frame = (origin["file"].asstr()[event], origin["event"][event]) if origin else (name, event)
                with h5py.File(Path(run).with_suffix(".truth.h5")) as truth:
                    indexer = "xgandalf" if truth["label"][frame] == 1 else "none"
                fields = f"Image filename: {name}\nEvent: //{event}\nhit = 1\nindexed_by = {indexer}"
                print(f"----- Begin chunk -----\n{fields}\n----- End chunk -----", file=stream)
