"""Reads frames, masks and per-shot values from HDF5 files."""
