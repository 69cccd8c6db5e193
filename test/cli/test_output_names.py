import pytest


@pytest.mark.parametrize(
    "command", ["evaluate input", "simulate", "simulate --scenes 1", "synthesize input", "label input", "train input"]
)
def test_output_name_with_file_suffix_is_rejected_as_directory(uwdr, tmp_path, command):
    if command.startswith("simulate"):
        pytest.importorskip("embreex", reason="the simulator needs the sim extra")
    assert ".html format is not supported" in uwdr(*command.split(), "-o", tmp_path / "out.html", status=1)
    assert not list(tmp_path.iterdir())
