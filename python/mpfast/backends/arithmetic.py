"""The constants of the key-point arithmetic, which every backend shares. docs/reference/arithmetic.md explains them."""

from typing import Final

INVALID: Final = 0xFFFF  # in a conditioned frame and in a background
REACH: Final = 3  # from a pixel to its four arms
MAX_MEDIAN_DEPTH: Final = 255

TILE_ROWS: Final = 16
TILE_COLUMNS: Final = 32
MAX_CONTRAST: Final = 0xFFFF
LOG_FRACTION_BITS: Final = 4  # of one sample's logarithm
NOISE_FRACTION_BITS: Final = 8  # of a tile's mean logarithm, and of the margin added to it
MAX_MARGIN: Final = 0xFFF

MIN_SAMPLES: Final = 64
MAX_SAMPLES: Final = TILE_ROWS // 2 * TILE_COLUMNS
RECIPROCAL_BITS: Final = 18
RECIPROCALS: Final = tuple((1 << RECIPROCAL_BITS) // max(count, MIN_SAMPLES) for count in range(MAX_SAMPLES + 1))
MEAN_SHIFT: Final = RECIPROCAL_BITS + LOG_FRACTION_BITS - NOISE_FRACTION_BITS

CELL_SIDE: Final = 4  # pixels of a thumbnail's cell, each way
CELL_PAIRS: Final = CELL_SIDE * CELL_SIDE // 2
MAX_THUMBNAIL_SHIFT: Final = 3  # a cell is then the mean of its pairs, and cannot saturate
DIFFERENCE_BIAS: Final = 4096  # added where a background is subtracted, so that the thumbnail can show negative values

PATCH_RADIUS: Final = 7  # a patch's first pixel lies so far above and left of its key point
PATCH_ROWS: Final = 2 * PATCH_RADIUS + 1
PATCH_COLUMNS: Final = 16  # a whole vector, so the last column is spare

# A raw JUNGFRAU pixel has its gain stage in the top two bits, and its ADC value in the others.
MODULE_ROWS: Final = 512
MODULE_COLUMNS: Final = 1024
ADU_BITS: Final = 14
STAGE_CODES: Final = (0b00, 0b01, 0b11)  # of G0, G1 and G2; the fourth code is an error
SATURATED_CODE: Final = 0xC000
ERROR_CODES: Final = (0x4000, 0xFFFF)
PEDESTAL_FRACTION_BITS: Final = 2
FACTOR_FRACTION_BITS: Final = (19, 14, 10)  # by stage; all three fit 16 bits from 2 keV up
LEVELS_PER_PHOTON: Final = 8
ZERO_LEVEL: Final = 512  # the level of no photons; it is above 0, so that negative noise is kept
