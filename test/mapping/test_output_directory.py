import pytest

pytest.importorskip("open3d", reason="needs the map extra")
from underwater_depth_restore import InputError
from underwater_depth_restore.io.result_directory import RECONSTRUCTION_START
from underwater_depth_restore.mapping.output_directory import MapDirectory


def write_files(directory, names, text=RECONSTRUCTION_START):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def start_run(path, names, rate=1, overwrite=False):
    directory = MapDirectory(path, [], overwrite, False)
    assert directory.open_run({"rate": rate}) is None
    write_files(directory.working_path, ["reconstruction.json", *names])
    directory.write_manifest({"dependencies": {"rate": rate}})
    return directory


@pytest.mark.parametrize("name", ["mesh.ply", "reconstruction.json", "keyframes/000001.jpg", "part_2/report.html"])
def test_foreign_file_is_never_overwritten(tmp_path, name):
    write_files(tmp_path, [name], "a user's")
    with pytest.raises(InputError, match="never overwritten"):
        MapDirectory(tmp_path, [], True, True)


def test_directory_of_the_input_images_is_refused(tmp_path):
    write_files(tmp_path, ["a.JPG"])
    with pytest.raises(InputError, match="contains input images"):
        MapDirectory(tmp_path, [tmp_path / "a.JPG"], True, False)


def test_overwrite_replaces_only_the_earlier_map_and_only_on_commit(tmp_path):
    start_run(tmp_path, ["keyframes/000001.jpg", "part_2/reconstruction.json", "part_2/mesh.ply"]).commit()
    write_files(tmp_path, ["notes.txt", "keyframes/annotated.jpg"])
    with pytest.raises(InputError, match="--overwrite"):
        MapDirectory(tmp_path, [], False, False)
    directory = start_run(tmp_path, ["keyframes/000002.jpg"], overwrite=True)
    assert (tmp_path / "part_2/mesh.ply").exists()
    directory.commit()
    names = sorted(path.name for path in tmp_path.rglob("*") if path.is_file())
    assert names == ["000002.jpg", "annotated.jpg", "manifest.json", "notes.txt", "reconstruction.json"]


def test_resume_selects_the_run_with_the_same_dependencies(tmp_path):
    start_run(tmp_path, []).commit()
    staging_path = start_run(tmp_path, [], rate=2, overwrite=True).working_path
    for rate, expected_path in (1, tmp_path), (2, staging_path):
        directory = MapDirectory(tmp_path, [], False, True)
        assert directory.open_run({"rate": rate}) and directory.working_path == expected_path
    with pytest.raises(InputError, match="another rate"):
        MapDirectory(tmp_path, [], False, True).open_run({"rate": 3})
