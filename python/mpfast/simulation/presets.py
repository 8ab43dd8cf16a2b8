"""The simulated experiments, named for their detectors. Lengths are in ångström, signals in photons."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

NOMINAL_SIZE = 512  # the frame width for which cells and spreads are given


@dataclass(frozen=True)
class Beam:
    """The X-ray beam, the detector's place in it, and how strong the diffuse scatter is."""

    wavelength: float
    edge_resolution: float  # at the middle of the frame's edge
    bandwidth: float  # relative, r.m.s.
    spot_sigma: float  # pixels, from the beam's size and divergence
    pulse_jitter: float  # r.m.s. of the logarithm of the pulse energy
    water: float  # photons in a pixel on the water ring
    air: float  # photons in a pixel beside the beamstop
    streak_rate: float = 0.0  # share of shots that graze the jet's edge
    ice_rate: float = 0.0
    flare: float = 1.0  # brightness of streaks and ice, relative to the usual for this much water
    centre: tuple[float, float] = (0.46, 0.54)  # the range of its row and column, as shares of the frame's width


@dataclass(frozen=True)
class Crystals:
    """The unit cell of a sample's crystals, how well ordered they are, and how strongly they scatter."""

    cell: tuple[float, float, float, float, float, float]  # a, b, c, then the angles in degrees
    centring: Literal["P", "C", "I", "F"]
    domain: float  # size of a coherent block
    mosaicity: float  # degrees, r.m.s.
    b_factor: float
    brightness: float  # of a mean, fully recorded, low-angle reflection from the median crystal


@dataclass(frozen=True)
class Sensor:
    """A detector's tiles, pixel type, gain, noise and faults."""

    dtype: type[np.number]
    tile: tuple[int, int]  # rows and columns of a module
    full_scale: float  # detector units
    gap: tuple[int, int] = (0, 0)
    gap_value: float = 0.0
    dead_value: float = 0.0
    gain: float = 1.0  # detector units a photon
    offset: float = 0.0  # detector units
    gain_spread: float = 0.0  # relative, r.m.s., from pixel to pixel
    read_noise: float = 0.0  # zero for a sensor that counts photons
    pedestal_spread: float = 0.0
    common_mode: float = 0.0  # r.m.s. shift of a whole tile from shot to shot
    point_spread: float = 0.0  # sigma in pixels
    edge_response: float = 1.0  # of a tile's outermost pixels, which may be larger than the rest
    chip: int = 0  # pixels between a tile's seams, where the pixels are twice as wide; zero for none
    flags_overloads: bool = False  # an overloaded pixel holds `dead_value`, in place of the full scale
    threshold: float = 0.0  # a pixel with less is stored as empty; zero for none
    dead: float = 1e-3  # share of the pixels
    faulty: float = 2e-4  # share of hot pixels; as many flicker
    cosmic_rays: float = 0.3  # tracks in a frame of the nominal size
    cosmic_deposit: float = 2.0  # in each pixel of a track


@dataclass(frozen=True)
class Preset:
    """One simulated experiment."""

    beam: Beam
    crystals: Crystals
    sensor: Sensor


PRESETS = {
    "counter": Preset(
        Beam(1.0, 2.4, bandwidth=2e-4, spot_sigma=0.4, pulse_jitter=0.03, water=4, air=12, ice_rate=0.05),
        Crystals((79, 79, 38, 90, 90, 90), "P", domain=2000, mosaicity=0.05, b_factor=25, brightness=300),
        Sensor(np.uint16, (160, 250), 65534, (12, 5), gap_value=65535, dead_value=65535, gain_spread=0.01),
    ),
    "pilatus": Preset(
        Beam(0.98, 2.6, bandwidth=2e-4, spot_sigma=0.25, pulse_jitter=0.03, water=0.12, air=0.8, ice_rate=0.03),
        Crystals((105, 62, 71, 90, 108, 90), "C", domain=3000, mosaicity=0.04, b_factor=35, brightness=260),
        Sensor(np.int32, (195, 487), 2**20 - 1, (17, 7), gap_value=-1, dead_value=-2, gain_spread=0.01),
    ),
    "jungfrau": Preset(
        Beam(1.33, 2.2, bandwidth=2e-3, spot_sigma=0.45, pulse_jitter=0.35, water=0.25, air=1, streak_rate=0.15),
        Crystals((46, 54, 67, 82, 75, 68), "P", domain=1200, mosaicity=0.08, b_factor=22, brightness=180),
        Sensor(
            np.float32,
            (254, 254),
            9e4,
            (4, 4),
            gap_value=np.nan,
            dead_value=np.nan,
            gain=9.3,
            gain_spread=0.03,
            read_noise=0.05,
            pedestal_spread=0.02,
            common_mode=0.02,
            point_spread=0.3,
            cosmic_deposit=40,
        ),
    ),
    "cspad": Preset(
        Beam(1.31, 2.3, bandwidth=2e-3, spot_sigma=0.6, pulse_jitter=0.5, water=6, air=10, streak_rate=0.3),
        Crystals((78, 93, 103, 90, 90, 90), "I", domain=1000, mosaicity=0.08, b_factor=35, brightness=220),
        Sensor(
            np.int16,
            (185, 194),
            14000,
            (3, 3),
            gain=27,
            gain_spread=0.06,
            read_noise=0.17,
            pedestal_spread=0.15,
            common_mode=0.4,
            point_spread=0.35,
            edge_response=2.2,
            dead=2.5e-3,
            faulty=5e-4,
            cosmic_deposit=40,
        ),
    ),
    "ccd": Preset(
        Beam(1.27, 2.7, bandwidth=8e-3, spot_sigma=1.2, pulse_jitter=0.25, water=30, air=60, ice_rate=0.08),
        Crystals((58, 58, 45, 90, 90, 120), "P", domain=700, mosaicity=0.12, b_factor=25, brightness=1300),
        Sensor(
            np.uint16,
            (256, 256),
            65535,
            gain=1.7,
            offset=1200,
            gain_spread=0.015,
            read_noise=2.0,
            pedestal_spread=0.6,
            common_mode=1.5,
            point_spread=0.8,
            dead=3e-4,
            faulty=6e-5,
            cosmic_rays=2,
            cosmic_deposit=40,
        ),
    ),
    "large-cell": Preset(
        Beam(1.3, 3.0, bandwidth=1e-3, spot_sigma=0.45, pulse_jitter=0.3, water=3, air=8, streak_rate=0.1),
        Crystals((155, 200, 250, 90, 90, 90), "P", domain=3000, mosaicity=0.04, b_factor=110, brightness=100),
        Sensor(np.uint16, (250, 512), 65534, (12, 0), gain_spread=0.02),
    ),
}
