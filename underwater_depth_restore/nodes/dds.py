"""DDS configuration for large images that needs no change to the camera driver.

Fast DDS's default shared-memory segment is smaller than one image, so a driver with default settings loses most images
on that transport. The nodes therefore subscribe over UDP, with large receive buffers. They publish through a large
shared-memory segment, to each other and to other subscribers.
"""

import os
import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from ..common.resources import get_resource_path

PROFILE_VARIABLES = ("FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_DEFAULT_PROFILES_FILE")  # Up to Jazzy, and after.
JAZZY_RCLPY_MAJOR_VERSION = 7
# A locator with no address and no port selects the participant's default UDP locators.
# The ros_discovery_info reader requests a unique port, which Fast DDS rejects in combination with a locator.
UDP_READERS_XML = """<data_reader profile_name="udp" is_default_profile="true">
<unicastLocatorList><locator><udpv4/></locator></unicastLocatorList></data_reader>
<data_reader profile_name="ros_discovery_info"/>"""
DEFAULT_READER_XML = '<data_reader profile_name="{topic}"/>'
SHARED_MEMORY_TOPICS = ("depth/image", "depth/sigma", "depth/input", "restored/image", "stream/image")
USER_CONFIG_VARIABLES = (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS", "ROS_DISCOVERY_SERVER")
USER_CONFIG_FILES = ("DEFAULT_FASTRTPS_PROFILES.xml", "DEFAULT_FASTDDS_PROFILES.xml")
MIN_FREE_SHARED_MEMORY_BYTES = 256 * 2**20  # Each process uses 24 MB; Docker's default /dev/shm is 64 MB.


def build_profile_xml(environment: Mapping[str, str], arguments: Sequence[str]) -> str:
    """Return the Fast DDS XML profile for a node with this `environment` and these command-line `arguments`.

    Returns "" if the user has configured Fast DDS.
    """
    if any(environment.get(name) for name in USER_CONFIG_VARIABLES) or any(map(os.path.exists, USER_CONFIG_FILES)):
        return ""
    if shutil.disk_usage("/dev/shm").free < MIN_FREE_SHARED_MEMORY_BYTES:
        return f'<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">{UDP_READERS_XML}</profiles>'
    # With localhost-only discovery, ROS adds a loopback transport. The profile's UDP transport would bypass that limit.
    is_localhost_only = (
        environment.get("ROS_LOCALHOST_ONLY") == "1" or environment.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST"
    )
    # The profile is read before a node exists to resolve names, so a remapped topic falls back to UDP.
    namespace = next((argument.partition("__ns:=")[2] for argument in arguments if "__ns:=" in argument), "").rstrip(
        "/"
    )
    readers = UDP_READERS_XML + "".join(
        DEFAULT_READER_XML.format(topic=f"{namespace}/{topic}") for topic in SHARED_MEMORY_TOPICS
    )
    profile = get_resource_path("config/fastdds_localhost.xml" if is_localhost_only else "config/fastdds.xml")
    return profile.read_text().replace("</profiles>", f"{readers}</profiles>")


@contextmanager
def use_large_image_profile(arguments: Sequence[str]) -> Iterator[None]:
    """Point the environment at the profile within this context. Fast DDS reads it when the first node is created."""
    profile = build_profile_xml(os.environ, arguments) if os.access("/dev/shm", os.W_OK) else ""
    if not profile:
        yield
        return
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm", suffix=".xml") as file:  # The disk may be read-only or full.
        print(profile, file=file, flush=True)
        variable = PROFILE_VARIABLES[int(version("rclpy").split(".")[0]) > JAZZY_RCLPY_MAJOR_VERSION]
        os.environ[variable] = file.name
        try:
            yield
        finally:
            del os.environ[variable]


def enlarge_receive_buffers(requested_bytes: int) -> int:
    """Grow the receive buffer of every UDP socket in this process towards `requested_bytes`, for any DDS vendor.

    Returns the smallest resulting size in bytes. No buffer shrinks, even if it exceeds the kernel's current limit.
    """
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, requested_bytes)
        granted_bytes = _get_buffer_bytes(probe)
    sizes = []
    for descriptor_path in Path("/proc/self/fd").glob("*"):
        with (
            suppress(OSError),
            socket.fromfd(int(descriptor_path.name), socket.AF_INET, socket.SOCK_DGRAM) as duplicate,
        ):
            if duplicate.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL) == socket.IPPROTO_UDP:
                if _get_buffer_bytes(duplicate) < granted_bytes:
                    duplicate.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, requested_bytes)
                sizes.append(_get_buffer_bytes(duplicate))
    return min(sizes, default=requested_bytes)


def _get_buffer_bytes(udp_socket: socket.socket) -> int:
    return udp_socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2  # Linux reports twice what was set.
