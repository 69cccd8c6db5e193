"""Rewrites the files that repeat what the code declares. Run it after changing a setting, a sensor or a model.

They are the parameter tables in nodes.md, the launch file's topics, and the DDS profile for localhost.
"""

import re
from pathlib import Path

from underwater_depth_restore.common.options import Option, options_of
from underwater_depth_restore.networks.models import MODEL_CHOICES
from underwater_depth_restore.nodes.settings import DepthNodeSettings, RestorationNodeSettings
from underwater_depth_restore.sensors.table import SENSORS

ROOT = Path(__file__).parents[1]
PAGE, LAUNCH = ROOT / "docs/nodes.md", ROOT / "launch/pipeline.launch.py"
PROFILE, LOCAL_PROFILE = ROOT / "config/fastdds.xml", ROOT / "config/fastdds_localhost.xml"
PAGE_MARK = "<!-- update_reference.py writes everything below. -->\n"
LAUNCH_MARKS = "# docs/update_reference.py writes these lines from the package's tables.\n", "# End of those lines.\n"


def row(option: Option) -> str:
    default = "unset" if option.default in ("", ()) else f"`{str(option.default).lower()}`"
    limits = "" if option.min_value is None else f"{option.min_value:g} to {option.max_value:g}"
    return f"| `{option.name}` | {default} | {', '.join(option.choices) or limits} | {option.help} |\n"


def page() -> str:
    depth, restoration = options_of(DepthNodeSettings), options_of(RestorationNodeSettings)
    both = [option for option in depth if option in restoration]
    text = PAGE.read_text().split(PAGE_MARK)[0] + PAGE_MARK
    for title, options in (("Both nodes", both), ("Depth node", depth), ("Restoration node", restoration)):
        text += f"\n### {title}\n\n| parameter | default | values | meaning |\n|---|---|---|---|\n"
        text += "".join(row(option) for option in options if options is both or option not in both)
    return text


def launch_file() -> str:
    """It cannot import the tables: `ros2 launch` may run under another Python than the nodes."""
    text, (start, end) = LAUNCH.read_text(), LAUNCH_MARKS
    rows = "".join(f'    "{sensor.name}": "{sensor.topic}",\n' for sensor in SENSORS)
    tables = f'SENSOR_TOPICS = {{\n{rows}}}\nMODELS = "{MODEL_CHOICES}."\n'
    return text.split(start)[0] + start + tables + end + text.split(end)[1]


def local_profile() -> str:
    note = "<!-- For discovery confined to this host: ROS adds its own UDP. docs/update_reference.py writes this. -->"
    udp = r" *<transport_descriptor>\s*<transport_id>udp<.*?</transport_descriptor>\n| *<transport_id>udp<.*?\n"
    return re.sub(udp, "", re.sub("<!--.*?-->", note, PROFILE.read_text(), count=1), flags=re.DOTALL)


def generate_file_texts() -> dict[Path, str]:
    return {PAGE: page(), LAUNCH: launch_file(), LOCAL_PROFILE: local_profile()}


if __name__ == "__main__":
    for path, text in generate_file_texts().items():
        path.write_text(text)
