from xml.etree import ElementTree

import pytest
from PIL import Image, PngImagePlugin
from scenes import make_underwater_image

from underwater_depth_restore.io.photos.reading import read_photo
from underwater_depth_restore.io.photos.xmp import remove_stale_properties


def make_packet(attributes="", elements=""):
    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        '<rdf:Description xmlns:t="http://ns.adobe.com/tiff/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/" '
        f'xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" t:Make="Example" {attributes}>'
        f'<dc:source>Récif</dc:source>{elements}</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    ).encode()


def write_with_xmp(path, packet):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", packet.decode())
    options = {".png": {"pnginfo": chunks}, ".tif": {"tiffinfo": {700: packet}}}.get(path.suffix, {"xmp": packet})
    Image.fromarray(make_underwater_image()).save(path, **options)
    return path


@pytest.mark.parametrize(("source", "target"), [("jpg", "png"), ("png", "tif"), ("tif", "jpg"), ("webp", "jpg")])
def test_xmp_is_copied(uwdr, tmp_path, source, target):
    uwdr("run", write_with_xmp(tmp_path / f"a.{source}", make_packet()), "-o", tmp_path / f"out.{target}")
    assert Image.open(tmp_path / f"out.{target}").info["xmp"] == make_packet()


def test_xmp_after_png_pixels_is_found(tmp_path):
    data = write_with_xmp(tmp_path / "a.png", make_packet()).read_bytes()
    start, end = data.index(b"iTXt") - 4, data.index(b"IDAT") - 4
    (tmp_path / "a.png").write_bytes(data[:start] + data[end:-12] + data[start:end] + data[-12:])
    assert read_photo(tmp_path / "a.png")[1].xmp == make_packet()


def test_stale_properties_are_removed():
    packet = make_packet('t:Orientation="6" crs:Tint="+9"', "<t:ImageWidth>9</t:ImageWidth><crs:Look><a/></crs:Look>")
    cleaned, expected = (
        ElementTree.canonicalize(text.decode()) for text in (remove_stale_properties(packet), make_packet())
    )
    assert cleaned == expected
    assert remove_stale_properties(b"<not xml") == b"<not xml"


def test_xmp_too_large_for_jpeg_is_reported(uwdr, tmp_path):
    photo = write_with_xmp(tmp_path / "a.png", make_packet(elements=f"<dc:type>{'x' * 70_000}</dc:type>"))
    assert "not to jpg" in uwdr("run", photo, "-o", tmp_path / "out.jpg")
