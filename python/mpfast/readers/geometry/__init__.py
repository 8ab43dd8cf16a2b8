"""Describes the detector of a file: where its panels lie, and which pixels are valid."""
