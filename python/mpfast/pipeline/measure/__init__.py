"""Measures the peaks and broad spots of one frame."""
