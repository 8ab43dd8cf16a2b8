"""What a frame shows in rings about the beam: its radial profile, and ice."""

BINS = 256  # of a radial profile: of equal width, from the beam to the farthest pixel
