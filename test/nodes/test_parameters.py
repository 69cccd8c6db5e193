import os
import subprocess

import numpy as np
import pytest
from live import IMAGE, restrict_ros_to_localhost, run_nodes
from scenes import (
    compute_mean_absolute_difference,
    make_underwater_image,
)

from underwater_depth_restore import Pipeline
from underwater_depth_restore.io.images import write_image
from underwater_depth_restore.messages.images import (
    decode_depth,
    decode_image,
)
from underwater_depth_restore.nodes.tools.processes import start_node_process
from underwater_depth_restore.water.water_file import read_water


def test_parameters_are_validated_and_applied_at_run_time(tmp_path):
    with run_nodes() as nodes:
        camera = nodes.create_publisher("image")
        before = decode_image(nodes.publish_until_output(camera))
        assert "unknown water_type" in nodes.set_parameters("restoration_node", water_type="soup").reason
        assert "does not exist" in nodes.set_parameters("depth_node", model="missing.onnx").reason
        assert not nodes.set_parameters("depth_node", field_of_view=500.0).successful
        assert nodes.set_parameters("depth_node", field_of_view=80).successful
        assert nodes.set_parameters("restoration_node", water_type="9C", veiling_light=[0.0, 0.3, 0.1]).successful
        assert compute_mean_absolute_difference(decode_image(nodes.publish_until_output(camera)), before) > 1
        assert nodes.set_parameters("restoration_node", save_water=str(tmp_path / "w.yaml")).successful
        assert read_water(tmp_path / "w.yaml").veiling_light.tolist() == pytest.approx([0, 0.3, 0.1])
        nodes.wait_until(lambda: "'water_type': '9C'" in nodes.get_diagnostics())


def test_nodes_report_unknown_values_and_start_without_a_home_directory(tmp_path):
    mask = np.full((120, 160, 3), 255, np.uint8)
    mask[:20] = 0
    write_image(tmp_path / "mask.png", mask)
    (tmp_path / "w.yaml").write_text("format_version: 1\nattenuation: 2026-02-30\n")
    restrict_ros_to_localhost()
    with run_nodes(env=os.environ | {"HOME": "/dev/null"}) as nodes:
        camera = nodes.create_publisher("image")
        nodes.subscribe("depth/image")
        nodes.wait_until(
            lambda: "'visibility_m': 'unknown'" in nodes.get_diagnostics(), lambda: nodes.publish_frame(camera)
        )
        assert "'attenuation': 'unknown'" in nodes.get_diagnostics()
        assert (
            "attenuation must be"
            in nodes.set_parameters("restoration_node", water_file=str(tmp_path / "w.yaml")).reason
        )
        assert "cannot read" in nodes.set_parameters("depth_node", mask="missing.png").reason
        assert nodes.set_parameters("depth_node", mask=str(tmp_path / "mask.png")).successful
        assert np.isnan(decode_depth(nodes.publish_until_output(camera, "depth/image"))).mean() == 1 / 6
        nodes.wait_until(
            lambda: nodes.get_diagnostics().count("the image is black") == 2,
            lambda: nodes.publish_frame(camera, 0 * mask),
        )
        assert np.isnan(decode_depth(nodes.received_messages["depth/image"][-1])).all()


def test_depth_node_runs_a_fine_tuned_checkpoint(fine_tuned_models):
    with run_nodes({"model": str(fine_tuned_models[1])}) as nodes:
        nodes.subscribe("depth/image", IMAGE)
        depth = decode_depth(nodes.publish_until_output(nodes.create_publisher("image"), "depth/image"))
    np.testing.assert_allclose(
        depth, Pipeline(model=fine_tuned_models[1]).process(make_underwater_image()).depth, rtol=0.01
    )


def test_invalid_parameter_exits_with_a_one_line_error():
    restrict_ros_to_localhost()
    with start_node_process("restoration", "/bad", {"water_type": "soup"}, stderr=subprocess.PIPE) as node:
        (line,) = node.communicate(timeout=60)[1].decode().splitlines()
    assert node.returncode == 1 and "unknown water_type 'soup'" in line
