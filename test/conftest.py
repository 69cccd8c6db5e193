import fcntl
import gc
import os
import shutil
from pathlib import Path

import pytest

from underwater_depth_restore.cli.main import main


def pytest_collection_finish():
    gc.freeze()  # Otherwise each full garbage collection would scan all of torch and transformers.


@pytest.fixture(scope="session")
def data_directory():
    if not os.environ.get("UWDR_TEST_DATA"):
        pytest.skip("set UWDR_TEST_DATA to a directory of real data")
    return Path(os.environ["UWDR_TEST_DATA"])


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """A function that fills a directory once, for all test processes that share UWDR_TEST_FIXTURES."""
    root = Path(os.environ.get("UWDR_TEST_FIXTURES") or tmp_path_factory.mktemp("fixtures"))

    def get_directory(name, fill_directory):
        directory = root / name
        with (root / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (root / f"{name}.complete").exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                fill_directory(directory)
                (root / f"{name}.complete").touch()
        return directory

    return get_directory


@pytest.fixture(scope="session")
def simulated_dive(build_once):
    """A bag of 45 frames at 10 Hz, with a seed that no weights were trained on."""
    pytest.importorskip("embreex", reason="the simulator needs the sim extra")

    def simulate_dive(directory):
        options = "--seed 900001 --scene sand --seconds 4.5 --rate 10 --width 384 --height 288"
        assert main(["simulate", "-o", f"{directory}/dive", *options.split()]) == 0

    return build_once("dive", simulate_dive) / "dive"


@pytest.fixture
def uwdr(capsys):
    """A function that runs the command line, asserts its exit `status`, and returns its stdout and stderr."""

    def run_command(*arguments, status=0):
        try:
            code = main(list(map(str, arguments)))
        except SystemExit as system_exit:
            code = system_exit.code
        captured = capsys.readouterr()
        assert code == status, captured.err
        if status in (1, 2):
            assert len(captured.err.strip().splitlines()) == 1, captured.err
        return captured.out + captured.err

    return run_command


@pytest.fixture(scope="session")
def fine_tuned_models(build_once):
    """A toy relative Depth Anything, and the checkpoint from fine-tuning it on synthesized water."""
    from toys import write_in_air_dataset, write_toy_depth_anything

    def fine_tune_model(directory):
        base = write_toy_depth_anything(directory / "base", "relative")
        assert main(["synthesize", str(write_in_air_dataset(directory / "air")), "-o", f"{directory}/underwater"]) == 0
        options = f"--recipe depth-anything --start {base} --width 56 --height 56 --epochs 3 -o {directory}/run"
        assert main(["train", f"{directory}/underwater", *options.split()]) == 0

    directory = build_once("tuning", fine_tune_model)
    return directory / "base", directory / "run/last.safetensors"
