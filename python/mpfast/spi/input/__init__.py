"""Reads frames as diffraction patterns, in photons."""
