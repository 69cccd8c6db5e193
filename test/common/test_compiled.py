import os
import subprocess
import sys

import pytest

KERNEL = """
from underwater_depth_restore.common.compiled import compiled
from . import other
from .other import OFFSET
inlined = compiled(inline="always")(other.double)

@compiled()
def kernel(x):
    return inlined(x) + other.FACTOR * OFFSET
"""
OTHER = "FACTOR, OFFSET = 10, 3\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def run_kernel(tmp_path):
    """A function that runs the kernel in a new process, and returns its result and its cache hit count."""
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/main.py").write_text(KERNEL)
    (tmp_path / "toy/other.py").write_text(OTHER)

    def run_process(setup_code="", **environment):
        code = f"{setup_code}\nfrom toy.main import kernel\nprint(kernel(1), len(kernel.stats.cache_hits))"
        variables = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | environment
        return subprocess.check_output([sys.executable, "-Bc", code], cwd=tmp_path, env=variables, text=True).strip()

    return run_process


def test_cache_is_invalidated_by_changes_in_another_module(run_kernel, tmp_path):
    assert [run_kernel(), run_kernel()] == ["32 0", "32 1"]
    for old, new, expected in (("2 * x", "4 * x", 34), ("10,", "20,", 62), (", 3", ", 5", 52)):
        (tmp_path / "toy/other.py").write_text(OTHER.replace(old, new))
        assert run_kernel() == f"{expected} 0"


def test_full_disk_or_corrupt_cache_causes_recompilation(run_kernel, tmp_path):
    assert run_kernel("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))") == "32 0"
    assert run_kernel() == "32 0"
    for file in tmp_path.rglob("*.nb?"):
        os.truncate(file, 0)
    assert [run_kernel(), run_kernel()] == ["32 0", "32 1"]


def test_kernel_runs_without_a_writable_cache_directory(run_kernel, tmp_path):
    (tmp_path / "toy/__pycache__").touch()
    assert run_kernel(HOME="/dev/null", XDG_CACHE_HOME="/dev/null") == "32 0"


def test_import_succeeds_with_an_old_coverage_package(tmp_path):
    (tmp_path / "coverage.py").write_text("class types: pass\n")  # Before 7.6.1, it has no types.Tracer.
    code = "from underwater_depth_restore import Pipeline; import coverage; coverage.types"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0
