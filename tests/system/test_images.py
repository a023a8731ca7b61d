import io
import random

import pytest
from PIL import Image

from orchestrator.model.errors import BadInput
from orchestrator.system import images
from tests.tools.bench import picture

KINDS = ("PNG", "JPEG", "GIF", "WEBP")


def opened(admitted):
    image = Image.open(io.BytesIO(admitted.data))
    assert admitted.media_type == image.get_format_mimetype()
    return image


def noise(side, kind):
    buffer = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(0).randbytes(3 * side * side)).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_image_keeps_its_bytes_and_a_cut_one_is_refused(kind):
    data = noise(64, kind)
    assert images.prepare_image(data) == images.Picture(f"image/{kind.lower()}", data)
    for length in (16, 40, len(data) // 2):
        with pytest.raises(BadInput, match="damaged"):
            images.prepare_image(data[:length])


@pytest.mark.parametrize(
    ("kind", "mode", "size", "fitted"),
    [
        ("PNG", "RGB", (10, 9000), (2, 2000)),
        ("PNG", "I;16", (2001, 1), (2000, 1)),
        ("PNG", "LA", (1, 30000), (1, 2000)),
        ("GIF", "P", (4000, 20), (2000, 10)),
        ("WEBP", "RGBA", (4000, 20), (2000, 10)),
        ("JPEG", "CMYK", (8, 8), (8, 8)),
        ("BMP", "1", (8, 8), (8, 8)),
        ("TIFF", "RGB", (8, 8), (8, 8)),
    ],
)
def test_any_image_comes_out_in_a_size_and_a_format_that_apis_take(kind, mode, size, fitted):
    admitted = images.prepare_image(picture(size, kind, mode))
    image = opened(admitted)
    assert (image.size, image.format in KINDS, image.mode != "CMYK") == (fitted, True, True)
    assert ("Scaled" in admitted.note) == (size != fitted)


def test_a_scaled_photograph_stays_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert opened(images.prepare_image(picture((4000, 20), "JPEG", exif=exif))).size == (10, 2000)


def test_an_animation_gives_its_first_frame():
    data = picture((4, 4), "GIF", save_all=True, append_images=[Image.new("RGB", (4, 4), "red")])
    assert opened(images.prepare_image(data)).convert("RGB").getpixel((0, 0)) == (0, 0, 0)
    assert "first frame" in images.prepare_image(data).note


def test_a_heavy_image_is_compressed_and_a_vast_one_refused(monkeypatch):
    assert len(images.prepare_image(noise(1200, "BMP")).data) <= images.BYTE_LIMIT
    monkeypatch.setattr(images, "SOURCE_PIXEL_LIMIT", 99)
    with pytest.raises(BadInput, match="limit of 99 pixels"):
        images.prepare_image(picture((10, 10)))


def test_a_png_loses_corrupt_metadata_but_corrupt_pixels_are_refused():
    data = noise(64, "PNG")
    corrupt = data[:33] + b"\0\0\0\3tEXta\0b" + b"oops" + data[33:]
    assert images.prepare_image(corrupt).data == data
    with pytest.raises(BadInput, match="damaged"):
        images.prepare_image(data[:100] + b"oops" + data[104:])
