"""Makes pages and pictures.

`page`, `charts` and `images` know nothing about hits. `digest` gathers a run's numbers, and `findings` shows them.
"""
