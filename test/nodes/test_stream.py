import subprocess
import time

import pytest
from live import NodeFixture
from rcl_interfaces.srv import GetParameters

from underwater_depth_restore.geometry.calibration_file import write_camera
from underwater_depth_restore.geometry.camera import Camera
from underwater_depth_restore.messages.header import get_stamp_s
from underwater_depth_restore.messages.images import decode_image
from underwater_depth_restore.messages.outputs import CAMERA_INFO, IMAGE
from underwater_depth_restore.nodes.tools.observer import start_observer
from underwater_depth_restore.nodes.tools.processes import restrict_ros_to_localhost, start_node_process


def test_stream_node_publishes_on_the_ros_clock_and_redacts_its_url(tmp_path):
    pytest.importorskip("av", reason="streams need the offline extra")
    from recordings import find_free_udp_port, send_rtp

    restrict_ros_to_localhost()
    port = find_free_udp_port()
    camera = Camera.from_field_of_view(70, (160, 120))
    write_camera(tmp_path / "camera.yaml", camera)
    parameters = {"stream": f"udp://pilot:secret@127.0.0.1:{port}", "camera": f"{tmp_path}/camera.yaml"}
    with (
        start_observer() as observer,
        start_node_process(
            "tools.stream", observer.namespace, parameters | {"stream_delay": 5.0}, stderr=subprocess.PIPE
        ) as process,
        send_rtp(port, 90),
    ):
        nodes = NodeFixture(observer)
        nodes.subscribe("stream/image", IMAGE)
        nodes.subscribe("stream/camera_info", CAMERA_INFO)
        client = nodes.node.create_client(GetParameters, "stream_node/get_parameters")
        nodes.wait_until(lambda: all(nodes.received_messages.values()) and client.service_is_ready())
        image = nodes.received_messages["stream/image"][-1]
        age_s = time.time() - get_stamp_s(image)
        response = client.call_async(GetParameters.Request(names=["stream"]))
        nodes.wait_until(response.done)
    with process.stderr:
        log = process.stderr.read().decode()
    assert 5 <= age_s < 8 and decode_image(image).mean() == pytest.approx(90, abs=3)
    assert nodes.received_messages["stream/camera_info"][-1].k[0] == pytest.approx(camera.fx)
    assert response.result().values[0].string_value == f"udp://127.0.0.1:{port}"
    assert process.returncode == 0 and "receiving 160x120" in log and "secret" not in log
