import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="this counts threads in /proc")
@pytest.mark.parametrize("package", ["cli", "nodes"])
def test_entry_points_start_no_blas_threads(package):
    code = f"import underwater_depth_restore.{package}, numpy, cv2, os; print(len(os.listdir('/proc/self/task')))"
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=environment)) == 1
