"""diagnostic_msgs/DiagnosticArray, and the diagnostic values and warnings for a frame's scale."""

from collections.abc import Mapping

from .header import Fields

DIAGNOSTICS = "diagnostic_msgs/msg/DiagnosticArray"
OK, WARN, ERROR = range(3)  # DiagnosticStatus levels.
CARRIED_SCALE_WARNING_THRESHOLD = 0.12  # Minimum `scale_error` at which scale_source "carried" is a warning.
SCALE_WARNINGS = {
    "guess": "scale is a guess: no sensor has measured it, so depth/points is empty. "
    "Connect odometry, height with imu, a range or right_image, or set marker_size or laser_spacing",
    "carried": "no sensor is measuring scale: it is propagated from earlier frames, and scale_error is growing",
    "none": "depth is NaN: a relative model needs at least 3 priors at different ranges",
}


def encode_diagnostics(header: Fields, name: str, level: int, message: str, values: Mapping[str, object]) -> Fields:
    """Return DiagnosticArray fields with one status for the node `name`. `level` is OK, WARN or ERROR."""
    pairs = [{"key": key, "value": str(value)} for key, value in values.items()]
    return {"header": header, "status": [{"level": level, "name": name, "message": message, "values": pairs}]}


def get_scale_values(scale_source: str, scale_error: float, sensors: list[str], prior_count: int) -> dict[str, object]:
    """Return the depth node's diagnostic values. `sensors` lists the topics in use; the rest are as in `Result`."""
    return {
        "scale_source": scale_source,
        "scale_error": f"{scale_error:.2f}",
        "sensors": " ".join(sensors) or "none",
        "priors": prior_count,
    }


def get_scale_warnings(scale_source: str, scale_error: float, blind: str) -> dict[str, str]:
    """Return {"scale": warning} if depth is not reliably metric, else {}. The arguments are as in `Result`."""
    is_suppressed = blind or (scale_source == "carried" and scale_error < CARRIED_SCALE_WARNING_THRESHOLD)
    return {"scale": SCALE_WARNINGS[scale_source]} if scale_source in SCALE_WARNINGS and not is_suppressed else {}
