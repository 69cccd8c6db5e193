import os
import socket
from pathlib import Path
from xml.etree import ElementTree

import pytest

from underwater_depth_restore.nodes.dds import (
    PROFILE_VARIABLES,
    build_profile_xml,
    enlarge_receive_buffers,
    use_large_image_profile,
)


def test_profile_respects_user_configuration_and_localhost_discovery():
    assert not build_profile_xml({"FASTDDS_DEFAULT_PROFILES_FILE": "mine.xml"}, [])
    for environment in ({"ROS_LOCALHOST_ONLY": "1"}, {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}):
        assert "UDPv4" not in build_profile_xml(environment, [])


def test_only_the_nodes_large_outputs_are_read_through_shared_memory():
    profile = ElementTree.fromstring(build_profile_xml({}, ["--ros-args", "-r", "__ns:=/fore"]))
    if profile.find(".//{*}participant") is None:
        pytest.skip("/dev/shm is too small for large shared memory")
    uses_udp = {
        reader.get("profile_name"): reader.find(".//{*}udpv4") is not None
        for reader in profile.findall("{*}data_reader")
    }
    assert uses_udp["udp"] and not uses_udp["/fore/depth/image"] and "/fore/image" not in uses_udp


def test_profile_file_and_variable_are_removed_on_exit():
    pytest.importorskip("rclpy")
    if not build_profile_xml(os.environ, []):
        pytest.skip("Fast DDS is already configured")
    with use_large_image_profile([]):
        (path,) = (Path(os.environ[name]) for name in PROFILE_VARIABLES if name in os.environ)
        assert "data_reader" in path.read_text()
    assert not path.exists() and not os.environ.keys() & PROFILE_VARIABLES


def test_udp_buffers_grow_to_the_kernel_limit():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
        granted_bytes = enlarge_receive_buffers(2**30)
        assert 100_000 < granted_bytes == udp_socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2


def test_udp_buffers_never_shrink():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp_socket:
        udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 150_000)
        enlarge_receive_buffers(20_000)
        assert udp_socket.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) == 300_000
