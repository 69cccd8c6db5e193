"""A kernel that is first compiled during a dive stalls a node for seconds."""

import gc
import json
import subprocess
import sys
from pathlib import Path

import pytest

from underwater_depth_restore import Pipeline
from underwater_depth_restore.benchmarks.workload import create_workload, load_frames
from underwater_depth_restore.nodes.settings import DepthNodeSettings, RestorationNodeSettings


def list_kernel_signatures():
    kernels = [item for item in gc.get_objects() if type(item).__name__ == "CPUDispatcher"]
    return {f"{kernel.__name__}{signature}" for kernel in kernels for signature in kernel.signatures}


def find_late_signatures(dive):
    from underwater_depth_restore.nodes.depth import DepthNode
    from underwater_depth_restore.nodes.restoration import RestorationNode

    DepthNode._create_estimator(DepthNodeSettings())
    RestorationNode._create_restorer(RestorationNodeSettings())
    warm_signatures = list_kernel_signatures()
    workload = create_workload(load_frames(dive), (640, 480), 0)
    pipeline = Pipeline()
    for index, frame in enumerate(workload.frames[:15]):
        pipeline.process(frame.rgb, camera=workload.camera, stamp=index / 10)
    return len(warm_signatures), sorted(list_kernel_signatures() - warm_signatures)


def test_dive_needs_no_kernel_that_the_warm_up_did_not_compile(simulated_dive):
    pytest.importorskip("rclpy")
    # In a new process, because other tests have compiled kernels in this one.
    warm_count, late_signatures = json.loads(subprocess.check_output([sys.executable, __file__, simulated_dive]))
    assert warm_count > 0 and late_signatures == []


if __name__ == "__main__":
    print(json.dumps(find_late_signatures(Path(sys.argv[1]))))
