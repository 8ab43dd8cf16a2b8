"""The beam and the sensor of a hard run, as variations on the presets."""

from dataclasses import replace

import numpy as np

from mpfast.simulation.presets import PRESETS, Beam, Sensor
from mpfast.simulation.scatter import Floats
from mpfast.simulation.traits import Traits

KEV = replace(PRESETS["jungfrau"].sensor, tile=(100, 170))  # modules small enough to show their gaps
CCD = replace(PRESETS["ccd"].sensor, tile=(128, 128))  # read out in quadrants, each with its own common mode
CHIP = 64  # pixels; a quarter of a real one, so that a small frame has several seams
OFF_CENTRE = ((0.1, 0.35), (0.65, 0.9))

# Each detector's sensor, and the range of photons in a pixel on its water ring
SENSORS = {
    "counting": (PRESETS["counter"].sensor, (0.4, 40)),
    "sparse-counting": (PRESETS["pilatus"].sensor, (0.001, 0.06)),
    "kev": (KEV, (0.4, 40)),
    "sparse-kev": (KEV, (0.0005, 0.04)),
    "thresholded": (replace(KEV, gain=12.0, read_noise=0.09, point_spread=0, threshold=0.6), (0.02, 4)),
    "fixed-pattern": (replace(PRESETS["cspad"].sensor, dtype=np.int32, full_scale=4e5, pedestal_spread=2.5), (2, 40)),
    "ccd": (CCD, (15, 250)),
    "clipped-ccd": (replace(CCD, read_noise=3.0, common_mode=0.3, point_spread=0.6), (3, 20)),
}


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Draws a number from `low` to `high` whose logarithm is uniform."""
    return float(low * (high / low) ** rng.random())


def draw_beam(traits: Traits, rng: np.random.Generator) -> Beam:
    """Draws a beam whose exposure suits the traits' detector, with any streaks, ice or offset that they name."""
    water = log_uniform(*SENSORS[traits.detector][1], rng)
    beam = replace(
        PRESETS["counter"].beam,
        edge_resolution=rng.uniform(2.0, 2.8),
        pulse_jitter=rng.uniform(0.03, 0.35),
        water=water,
        air=water * rng.uniform(1, 4),
        streak_rate=rng.uniform(0.15, 0.5) * ("jet-streaks" in traits.nuisances),
        ice_rate=rng.uniform(0.1, 0.3) * ("ice-rings" in traits.nuisances),
        flare=water**-0.5,  # so that streaks and ice stand as far above the noise at any exposure
    )
    return replace(beam, centre=OFF_CENTRE[rng.integers(2)]) if "off-centre" in traits.nuisances else beam


def draw_sensor(traits: Traits, water: float, rng: np.random.Generator) -> Sensor:
    """Draws a sensor with gaps and dead pixels. It has no hot pixels, since `Nuisances` adds those."""
    chip, flags = CHIP * ("seams" in traits.nuisances), traits.spots == "flagged-overloads"
    sensor = replace(SENSORS[traits.detector][0], faulty=0, cosmic_rays=0, chip=chip, flags_overloads=flags)
    if traits.detector == "clipped-ccd":  # zero falls near the level of the background outside the water ring
        sensor = replace(sensor, offset=-sensor.gain * water * rng.uniform(0.3, 0.6))
    if traits.overloaded and rng.random() < 0.5:  # a cut-off that the type of the values does not betray
        sensor = replace(sensor, full_scale=round(sensor.offset + sensor.gain * rng.uniform(2000, 6000)))
    if "common-mode" in traits.nuisances:
        sensor = replace(sensor, common_mode=ring_noise(sensor, water) * rng.uniform(1, 4))
    if "cosmic-rays" in traits.nuisances:
        deposit = fault_unit(sensor, water) * log_uniform(15, 150, rng)
        sensor = replace(sensor, cosmic_rays=rng.uniform(8, 24), cosmic_deposit=deposit)
    return sensor


def pixel_variance(sensor: Sensor, background: Floats) -> Floats:
    """Returns the variance among a frame's pixels at each level of `background`, with fixed patterns, in photons."""
    variance = background + (sensor.gain_spread * background) ** 2 + sensor.read_noise**2 + sensor.pedestal_spread**2
    if sensor.offset < 0:  # clipping at zero hides part of a weak signal, so it is charged as further noise
        variance += sensor.read_noise**2 + (2 * np.minimum(background + sensor.offset / sensor.gain, 0)) ** 2
    return variance


def ring_noise(sensor: Sensor, water: float) -> float:
    """Returns the r.m.s. noise of a pixel on the water ring, in photons."""
    return float(np.sqrt(pixel_variance(sensor, np.array(water))))


def fault_unit(sensor: Sensor, water: float) -> float:
    """Returns the unit in which faults are sized, in photons: the noise, or one photon if that is more."""
    return max(ring_noise(sensor, water), 1.0)
