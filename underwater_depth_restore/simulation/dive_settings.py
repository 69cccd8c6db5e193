"""Settings of a simulated dive, in a separate module so that the CLI can list them without importing Embree."""

import math
from dataclasses import dataclass

from ..common.options import ValidatedConfig, option
from ..water.jerlov import JERLOV

SCENES = ("reef", "rocks", "sand", "structures", "piers", "harbour", "moorings", "canyon", "pool")
FAULTS = (
    "none",
    "noisy-attitude",
    "ned",
    "tilt",
    "x-forward",
    "dead-reckoning",
    "drift",
    "slow",
    "late",
    "false-echo",
    "dvl-beams",
)
FOV_RANGE_DEG = (38.0, 105.0)  # Minimum and maximum field of view of training views.
RANGE_MOUNT = (0.0, 0.0, -0.1, 0.0, math.pi / 2, 0.0)  # The x axis points down.
DVL_MOUNT = (-0.1, 0.0, -0.1, math.pi, 0.0, 0.0)  # The z axis points down.


@dataclass(frozen=True)
class DiveSettings(ValidatedConfig):
    seed: int = option(0, "The random seed.", 0, 2**31)
    seconds: float = option(8.0, "The dive's duration in seconds.", 0.01, 7200)
    rate: float = option(15.0, "The frame rate in Hz.", 0.1, 120)
    width: int = option(640, "The image width in pixels.", 32, 4096)
    height: int = option(480, "The image height in pixels.", 32, 4096)
    scene: str = option("reef", "The scene type. By default, training views mix the types.", choices=SCENES)
    water: str = option("II", "The Jerlov water type.", choices=tuple(JERLOV))
    lamp: bool = option(False, "Simulate deep water, lit only by the vehicle's lamp.")
    speed: float = option(0.35, "The forward speed in m/s. At 0 the vehicle hovers.", 0, 3)
    pitch: float = option(25.0, "The camera's downward pitch in degrees.", -10, 90)
    heave: float = option(0.0, "The peak-to-peak vertical motion in metres, with a period of 8 s.", 0, 5)
    marker_size: float = option(0.0, "Add an AprilTag of this side in metres for every 2 m of travel.", 0, 1)
    laser_spacing: float = option(0.0, "Add two parallel lasers this many metres apart.", 0, 1)
    laser_colour: str = option("green", "The lasers' colour.", choices=("red", "green"))
    baseline: float = option(0.0, "Add a right camera this many metres from the left, slightly rotated.", 0, 1)
    fault: str = option("none", "The sensor fault to inject. docs/metric_scale.md describes each.", choices=FAULTS)
    dropout: tuple[float, ...] = option(
        (), "The start and duration in seconds of a dropout of all sensors but the camera.", 0, 7200, lengths=(2,)
    )

    @property
    def camera_mount(self) -> tuple[float, ...]:
        return 0.2, 0.0, 0.05, 0.0, math.radians(self.pitch), 0.0
