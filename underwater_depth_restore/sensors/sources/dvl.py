"""A Doppler velocity log (DVL): four beams around the +z axis of its frame."""

from dataclasses import dataclass

import numpy as np

from ...common.arrays import Array
from ...common.errors import InputError
from ...common.options import ValidatedConfig
from ...messages.header import Message
from ...settings import FloatTuple
from ..base import make_mount_option
from ..beams import BeamSensor

MIN_BEAM_COSINE = 0.6  # Between a beam and +z. Real beams are 20 to 30 degrees from it.
ALTITUDE_TOLERANCE = 1.25  # The altitude must be within this factor of the returns' minimum and maximum z.
UNIT_NORM_TOLERANCE = 0.1  # A beam_unit_vec whose norm is further from 1 is treated as unset.


@dataclass(frozen=True)
class DvlSettings(ValidatedConfig):
    dvl_mount: FloatTuple = make_mount_option("DVL (z along its viewing direction)")


class Dvl(BeamSensor):
    name = "dvl"
    topic = "priors/dvl"
    message_type = "marine_acoustic_msgs/msg/Dvl"
    description = "DVL beams"
    settings_type = DvlSettings
    axis = 2
    message_definition = """
        std_msgs/Header header
        uint8 velocity_mode
        uint8 dvl_type
        geometry_msgs/Vector3 velocity
        float64[9] velocity_covar
        float64 altitude
        float64 course_gnd
        float64 speed_gnd
        uint8 num_good_beams
        float32 sound_speed
        bool beam_ranges_valid
        bool beam_velocities_valid
        geometry_msgs/Vector3[4] beam_unit_vec
        float64[4] range
        float32[4] range_covar
        float32[4] beam_quality
        float32[4] beam_velocity
        float32[4] beam_velocity_covar
    """

    def decode(self, message: Message) -> Array:
        """Return the returns of the beams with bottom lock or, if they are missing or inconsistent, the altitude."""
        has_altitude = 0 < message.altitude < np.inf
        self.warning = ""
        if message.beam_ranges_valid:
            ranges = np.array(message.range, float)
            beams = np.array([[beam.x, beam.y, beam.z] for beam in message.beam_unit_vec])
            has_bottom_lock = (
                (ranges > 0) & (ranges < np.inf) & (np.abs(np.linalg.norm(beams, axis=1) - 1) < UNIT_NORM_TOLERANCE)
            )
            returns = np.asarray(beams[has_bottom_lock] * ranges[has_bottom_lock, None])
            if len(returns):
                min_altitude = returns[:, 2].min() / ALTITUDE_TOLERANCE
                max_altitude = returns[:, 2].max() * ALTITUDE_TOLERANCE
                if beams[has_bottom_lock, 2].min() > MIN_BEAM_COSINE and (
                    not has_altitude or min_altitude < message.altitude < max_altitude
                ):
                    return returns
                if not has_altitude:
                    raise InputError(
                        f"beam_unit_vec has z components {beams[:, 2].round(2).tolist()} and altitude is invalid; "
                        f"expected z above {MIN_BEAM_COSINE}"
                    )
                self.warning = "beam ranges contradict altitude, so only altitude is used: check beam_unit_vec"
        return np.array([[0.0, 0.0, message.altitude]]) if has_altitude else np.empty((0, 3))

    @property
    def mount(self) -> FloatTuple:
        return self.vehicle.settings.dvl_mount
