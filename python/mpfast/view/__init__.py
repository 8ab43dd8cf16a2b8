"""Shows the result folders of a whole beamtime, for `mpfast runs` and `mpfast view`. Nothing here writes a file.

`folders` finds them and `listing` makes their table. `opened` reads one run from its `parts`, and `pixels` finds its
frames. `run_page` and `browser` turn that into the report's own charts and pictures, which `server` serves.
"""
