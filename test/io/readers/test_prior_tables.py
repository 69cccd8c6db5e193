import pytest

from underwater_depth_restore import InputError
from underwater_depth_restore.io.readers.prior_tables import read_priors


@pytest.mark.parametrize(
    "text",
    [
        "u,v,z\n10,20,1.5\n30,40,2\n",
        "\ufeffRow, Column, Depth (m)\r\n20,10,1.5\r\n\r\n,,\r\n40,30,2\r\n40,30,2\r\n",
        "Dive 7 priors\n\nx;y;depth\n10;20;1,5\n30;40;2\n5;5;\n",
        '"id"\t"u"\t"v"\t"depth_mm"\n1\t10\t20\t1500\n2\t30\t40\t2000\n3\t1\t1\tNaN',
        "# u v z\n10  20  1.5\n30 40 2e0\n",
    ],
)
def test_csv_dialects_give_the_same_priors(text, tmp_path):
    (tmp_path / "p.csv").write_bytes(text.encode())
    assert read_priors(tmp_path / "p.csv", (64, 48))[:, :3].tolist() == [[10, 20, 1.5], [30, 40, 2]]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("10,20,1.5\n", "has no header"),
        ("u,v,z\n10,20,1,5\n", "line 2: 4 values"),
        ("u,v,z\n10,20,deep\n", "'deep' is not a number"),
        ("u,v,z\n10,20,1500\n", "depth_mm"),
        ("u,v,z\n10,60,2\n", "not in the 64x48 image"),
    ],
)
def test_ambiguous_priors_are_rejected(text, expected_message, tmp_path):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InputError, match=expected_message):
        read_priors(tmp_path / "p.csv", (64, 48))


@pytest.mark.parametrize("separator", [";", "\t"])
def test_point_in_a_file_with_decimal_commas_is_ambiguous(tmp_path, separator):
    path = tmp_path / "priors.csv"
    path.write_text("u;v;depth\n1.200;700;2\n10;20;12,125\n".replace(";", separator))
    with pytest.raises(InputError, match=r"line 2: the '\.' in '1\.200' may mark decimals or thousands"):
        read_priors(path, (1920, 1080))
    path.write_text("u;v;depth\n900;700;1.200\n".replace(";", separator))
    assert read_priors(path, (1920, 1080))[0, :3].tolist() == [900, 700, 1.2]
