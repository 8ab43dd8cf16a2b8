"""Detector files, lists, geometries and masks, turned into frames."""

from mpfast.readers.geometry.crystfel import read_geometry
from mpfast.readers.geometry.detectors import array_reader, load_detector
from mpfast.readers.opening import open_run
from mpfast.readers.options import InputOptions
from mpfast.readers.run import Run

__all__ = ["InputOptions", "Run", "array_reader", "load_detector", "open_run", "read_geometry"]
