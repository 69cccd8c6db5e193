"""Jerlov's water types."""

import numpy as np

from ..common.arrays import Array

# Diffuse attenuation per metre at 600, 525 and 475 nm (Jerlov 1976, Table XXVII).
JERLOV = {
    "I": (0.235, 0.043, 0.018),
    "IA": (0.240, 0.048, 0.025),
    "IB": (0.245, 0.054, 0.033),
    "II": (0.260, 0.076, 0.062),
    "III": (0.295, 0.116, 0.116),
    "1C": (0.300, 0.130, 0.170),
    "3C": (0.330, 0.200, 0.290),
    "5C": (0.400, 0.310, 0.430),
    "7C": (0.480, 0.490, 0.710),
    "9C": (0.600, 0.780, 1.230),
}
SCATTERING_FRACTION = 0.5
ATTENUATION_OFFSET = 0.02  # In 1/m, added before taking ratios: smaller differences between types are not visible.


def get_attenuation(water_type: str) -> Array:
    """Return the effective RGB attenuation coefficient of `water_type` for a camera, in 1/m.

    It lies between diffuse and beam attenuation. The difference is light scattered out of the line of sight, which is
    nearly independent of wavelength and is modelled as SCATTERING_FRACTION of the green diffuse attenuation.
    """
    diffuse = np.array(JERLOV[water_type])
    return np.asarray(diffuse + SCATTERING_FRACTION * diffuse[1])


def find_nearest_type(attenuation: Array) -> str:
    """Return the Jerlov type nearest to the RGB `attenuation` in 1/m, by squared log ratio."""
    target = attenuation + ATTENUATION_OFFSET
    return min(JERLOV, key=lambda name: np.square(np.log(target / (get_attenuation(name) + ATTENUATION_OFFSET))).sum())
