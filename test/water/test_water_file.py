import pytest

from underwater_depth_restore import InputError
from underwater_depth_restore.water.water_file import read_water


def test_version_1_file_is_read_and_validated(tmp_path):
    text = "format_version: 1\nattenuation: [0.3, 0.1, 0.1]\nbackscatter: [0.2, 0.2, 0.2]\n"
    text += "veiling_light: [0, 0.2, 0.3]\nlight: [0.5, 1, 1]\ndecay: 0.1\nlamp: 0\n"
    (tmp_path / "w.yaml").write_text(text)
    assert read_water(tmp_path / "w.yaml").decay == 0.1
    (tmp_path / "w.yaml").write_text(text.replace("0.3, 0.1, 0.1", "0.3"))
    with pytest.raises(InputError, match="attenuation must be 3 numbers"):
        read_water(tmp_path / "w.yaml")
