"""Writes the result folder and the report of single-particle selection."""
