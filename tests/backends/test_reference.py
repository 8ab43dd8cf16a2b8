"""The reference against the rules as they are stated, and against examples worked by hand."""

import statistics
from itertools import product

import numpy as np
import pytest

from mpfast.backends import open_backend, reference
from mpfast.backends.arithmetic import DIFFERENCE_BIAS, INVALID, MAX_CONTRAST, MAX_MARGIN, MAX_SAMPLES, RECIPROCALS
from mpfast.backends.cases import median_cases, search_cases
from mpfast.backends.interface import Conditioning, Exposure, Search

REFERENCE = open_backend("reference")
TOP = INVALID - 1
PIPELINE_LIKE = Search("adaptive", threshold=32, margin=700)


def found(frame, search=PIPELINE_LIKE, invalid=None):
    return [tuple(point) for point in REFERENCE.keypoints([Exposure(frame.astype(np.uint16), invalid)], search)[0]]


def contrasts(values, valid=True):
    image = reference.MaskedImage(values.astype(np.int32), np.broadcast_to(valid, values.shape))
    return reference.contrast(reference.smooth(image))


def literal_paper_rule(frame, background, threshold, ceiling):
    height, width = frame.shape
    d = [
        [
            0 if pixel > ceiling or level == INVALID else max(pixel - level, 0)
            for pixel, level in zip(*rows, strict=True)
        ]
        for rows in zip(frame.tolist(), background.tolist(), strict=True)
    ]
    points = set()
    for y, x in product(range(3, height - 3), range(3, width - 3)):
        arms = d[y - 3][x], d[y + 3][x], d[y][x - 3], d[y][x + 3]
        if d[y][x] >= threshold and sum(d[y][x] > arm for arm in arms) >= 3:
            points.add(max((d[v][u], v, u) for v in (y - 1, y, y + 1) for u in (x - 1, x, x + 1))[1:])
    return [list(point) for point in sorted(points)]


def test_the_paper_rule_equals_a_literal_loop():
    for name, frames, search, _ in search_cases():
        if search.rule == "paper":
            frame = REFERENCE.condition(frames[-1], search.conditioning)
            background = 0 * frame if search.background is None else search.background
            wanted = literal_paper_rule(frame, background, search.threshold, search.conditioning.ceiling)
            assert REFERENCE.keypoints(frames[-1:], search)[0].tolist() == wanted, name


def test_the_median_is_the_lower_one():
    for name, frames in median_cases():
        wanted = [statistics.median_low(values) for values in np.array(frames)[:, 0, :8].T.tolist()]
        assert REFERENCE.median(frames)[0, :8].tolist() == wanted, name


@pytest.mark.parametrize(
    ("pixels", "conditioning", "wanted"),
    [
        (np.float32([0.5, 1.5, 2.5, -0.5, -3]), Conditioning(offset=1), [1, 3, 3, 1, 0]),
        (np.float32([np.nan, np.inf, -np.inf, 3e38]), Conditioning(4.0), [INVALID, INVALID, INVALID, TOP]),
        (np.uint32([70000, 65535, 2**32 - 2]), Conditioning(valid_range=(0, 2**32 - 3)), [TOP, TOP, INVALID]),
        (np.int16([-5136, 0, 16383]), Conditioning(0.25, 4096), [2812, 4096, 8192]),
        (np.uint8([0, 255]), Conditioning(valid_range=(300, 400)), [INVALID, INVALID]),
    ],
)
def test_conditioning_rounds_to_even_saturates_and_flags(pixels, conditioning, wanted):
    assert REFERENCE.condition(Exposure(pixels[None]), conditioning).tolist() == [wanted]


def test_the_contrast_of_one_pixel():
    frame = np.zeros((15, 15), int)
    frame[7, 7] = 1
    assert contrasts(frame)[7].tolist() == [0, 0, 0, -2, -4, -2, 8, 16, 8, -2, -4, -2, 0, 0, 0]


def test_a_linear_background_cancels():
    rows, columns = np.indices((48, 96))
    slope, noise = 900 + 70 * rows - 9 * columns, np.random.default_rng(0).poisson(20, rows.shape)
    assert np.array_equal(contrasts(noise + slope)[4:-4, 4:-4], contrasts(noise)[4:-4, 4:-4])
    assert found(slope, Search("adaptive", 0)) in ([], [(47, 0)])  # only the highest corner is a summit


def test_a_constant_level_and_a_known_pattern_change_nothing():
    rng = np.random.default_rng(0)
    frame, pattern = rng.poisson(20, (48, 96)), rng.integers(0, 60000, (48, 96), np.uint16)
    wanted = found(frame, Search("adaptive", 0, 200))
    assert wanted
    assert found(frame + 60000, Search("adaptive", 0, 200)) == wanted
    assert found(frame + pattern, Search("adaptive", 0, 200, pattern)) == wanted


def test_the_limit_must_be_exceeded():
    assert reference.limit(np.int32([0, 256, 384, 1024]), 0, 0).tolist() == [1, 2, 3, 16]
    assert reference.limit(np.int32([1024]), 256 + 64, 7).tolist() == [47]
    frame = np.zeros((16, 32), int)
    frame[8, 16] = 100
    noise_limit = int(reference.limit(reference.noise(contrasts(frame)), 0, 0)[8, 16])
    assert found(frame, Search("adaptive", 1600 - noise_limit - 1)) == [(8, 16)]
    assert found(frame, Search("adaptive", 1600 - noise_limit)) == []


def test_the_logarithm_and_the_noise_of_a_tile():
    assert reference.logarithm(np.int32([0, 1, 2, 3, 16, 31, 1000, 65535])).tolist() == [0, 0, 16, 24, 64, 79, 159, 255]
    tiles = np.full((16, 64), 9999, np.int32)  # odd rows are not sampled
    tiles[::2, :32], tiles[::2, 32:] = -16, 0
    tiles[0, 32:] = 16  # 32 samples count as 64
    assert reference.noise(tiles)[5, [0, 31, 32, 63]].tolist() == [1024, 1024, 512, 512]


def test_invalid_pixels_make_no_contrast():
    holes = np.random.default_rng(0).random((48, 96)) < 0.2
    holes[20:25], holes[:, 50:53] = True, True
    assert not contrasts(np.where(holes, 60000, 5000), ~holes).any()


def test_a_dead_pixel_neither_makes_nor_hides_a_peak():
    rows, columns = np.indices((32, 64))
    noise = np.random.default_rng(0).poisson(500, rows.shape)
    frame = noise + 600 * np.exp(-0.5 * ((rows - 14) ** 2 + (columns - 30) ** 2))
    assert found(noise) == []
    for row, column in product(range(10, 19), range(26, 35)):
        dead = (rows == row) & (columns == column)
        assert found(noise, invalid=dead) == []
        points = found(frame, invalid=dead)
        assert len(points) == 1, (row, column)
        assert np.abs(np.subtract(points[0], (14, 30))).max() <= 1


def test_a_plateau_gives_one_key_point_at_its_last_pixel():
    frame = np.zeros((20, 40), int)
    frame[8:10, 20:22] = 300
    assert found(frame) == found(frame, Search("paper", 20)) == [(9, 21)]


def test_a_saturated_contrast_passes_any_limit():
    frame = np.zeros((20, 40), int)
    frame[9, 21] = 4096
    assert found(frame, Search("adaptive", INVALID, MAX_MARGIN)) == [(9, 21)]
    assert found(frame - frame // 4096, Search("adaptive", INVALID, MAX_MARGIN)) == []


def test_the_bit_widths_hold_at_the_extremes():
    rows, columns = np.indices((48, 96))
    board = np.where((rows // 3 + columns // 3) % 2, INVALID, -TOP)
    smoothed = reference.smooth(reference.MaskedImage(board.astype(np.int32), np.ones(board.shape, bool))).value
    assert (smoothed.min(), smoothed.max()) == (-16 * TOP, 16 * INVALID)  # 21 bits, signed
    assert (contrasts(board).min(), contrasts(board).max()) == (-MAX_CONTRAST, MAX_CONTRAST)
    for count in range(1, MAX_SAMPLES + 1):
        tile = np.zeros((16, 32), np.int32)
        tile[::2].flat[:count] = MAX_CONTRAST
        assert 0 < reference.noise(tile).max() < 1 << 12
    assert max(RECIPROCALS) < 1 << 13
    assert reference.limit(np.int32([4095]), MAX_MARGIN, INVALID).tolist() == [MAX_CONTRAST - 1]


def thumbnail_of(frame, **search):
    return REFERENCE.make_thumbnail(Exposure(frame.astype(np.uint16)), Search("adaptive", 0, **search))


def test_the_thumbnail_keeps_a_spot_and_drops_spikes_and_thin_lines():
    frame = np.full((13, 14), 10)
    frame[1, 1], frame[6], frame[:, 9] = 5000, 300, 300
    frame[6, 9] = 10  # two lines that cross share a diagonal pair
    frame[7, 9], frame[8:10, :2] = 10, 110
    assert thumbnail_of(frame).cells.tolist() == [[80, 80, 80], [80, 80, 80], [280, 80, 80]]


def test_in_the_thumbnail_a_valid_pixel_stands_in_for_its_partner():
    frame = np.full((4, 12), 10)
    frame[0, 0] = frame[0, 4] = frame[1, 5] = INVALID
    frame[:, 8:] = 20000
    flagged = Conditioning(valid_range=(0, TOP))
    assert thumbnail_of(frame, conditioning=flagged).cells.tolist() == [[80, INVALID, TOP]]
    assert thumbnail_of(frame, conditioning=flagged, thumbnail_shift=3).cells.tolist() == [[10, INVALID, 20000]]


def test_the_thumbnail_of_a_difference_can_be_negative():
    thumbnail = thumbnail_of(np.full((4, 4), 10), background=np.full((4, 4), 13, np.uint16), thumbnail_shift=3)
    assert thumbnail.cells.tolist() == [[DIFFERENCE_BIAS - 3]]


def test_roughness_is_the_usual_step_between_pixels_that_differ():
    frame = np.zeros((32, 32))
    assert thumbnail_of(frame).roughness == 0
    frame[0, 3], frame[17, 20] = 4, 16
    assert (thumbnail_of(frame).steps, thumbnail_of(frame).roughness) == (2, 8)
