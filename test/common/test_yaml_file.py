import pytest

from underwater_depth_restore import InputError
from underwater_depth_restore.common.yaml_file import read_yaml


def make_nested_aliases(line):
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {line.replace('@', f'*a{n - 1}')}\n" for n in range(1, 8))


def test_dates_load_as_strings_and_flat_aliases_resolve(tmp_path):
    (tmp_path / "a.yaml").write_text("Date: 2026-02-30\na: &rate [1, 2]\nb: *rate\n")
    assert read_yaml(tmp_path / "a.yaml") == {"date": "2026-02-30", "a": [1, 2], "b": [1, 2]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (make_nested_aliases("[@, @, @, @, @, @]"), "aliases"),
        (make_nested_aliases("{a: @, b: @, c: @, d: @, e: @, f: @}"), "aliases"),
        (make_nested_aliases("{<<: [@, @, @, @, @, @]}"), "aliases"),
        ("a: &a [*a]", "aliases"),
        ("a: !!int deep", "deep"),
        ("a: !!bool perhaps", "perhaps"),
        ("[1, 2]", "mapping"),
    ],
    ids=lambda value: value[-24:],
)
def test_invalid_yaml_raises_input_error(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_yaml(tmp_path / "a.yaml")
