"""Validates and resizes images for model APIs, which reject a whole request over one bad image."""

import io
import re
import zlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from orchestrator.model.errors import BadInput
from orchestrator.model.tools import Output

if TYPE_CHECKING:
    from PIL.Image import Image

SIDE_LIMIT = 2_000
"""In pixels. APIs accept more only while a request has few images, and a session can outgrow that."""
BYTE_LIMIT = 3_750_000
"""In base64 that is the 5 MB that APIs accept."""
SOURCE_BYTE_LIMIT = 50_000_000
SOURCE_PIXEL_LIMIT = 85_000_000

_SIGNATURE = re.compile(
    rb"(?P<PNG>\x89PNG)|(?P<JPEG>\xff\xd8\xff)|(?P<GIF>GIF8[79]a)|(?P<WEBP>RIFF.{4}WEBP)"
    rb"|(?P<BMP>BM.{4}\0{4})|(?P<TIFF>II\*\0|MM\0\*)",
    re.DOTALL,
)
_ACCEPTED = ("PNG", "JPEG", "GIF", "WEBP")


@dataclass(frozen=True)
class Picture:
    media_type: str
    data: bytes
    note: str = ""
    """Tells the model how the image was changed."""


def is_image(data: bytes) -> bool:
    """Checks the file signature. The first 16 bytes are enough."""
    return _SIGNATURE.match(data) is not None


def prepare_image(data: bytes) -> Picture:
    """Returns an image that every API accepts, unchanged if possible. Blocks, and raises BadInput."""
    from PIL import Image

    if not (signature := _SIGNATURE.match(data)) or not (kind := signature.lastgroup):
        raise BadInput("It is not a PNG, JPEG, GIF, WebP, BMP or TIFF image.")
    if len(data) > SOURCE_BYTE_LIMIT:
        raise BadInput(f"The image is larger than the limit of {SOURCE_BYTE_LIMIT:,} bytes.")
    if kind == "PNG":
        data = _without_corrupt_metadata(data)
    try:
        with Image.open(io.BytesIO(data), formats=[kind]) as image:
            if image.width * image.height > SOURCE_PIXEL_LIMIT:
                raise Image.DecompressionBombError
            image.verify()
        with Image.open(io.BytesIO(data), formats=[kind]) as image:
            frames = getattr(image, "is_animated", False)
            small = max(image.size) <= SIDE_LIMIT and len(data) <= BYTE_LIMIT
            if small and kind in _ACCEPTED and image.mode != "CMYK" and not frames:
                image.load()
                return Picture(f"image/{kind.lower()}", data)
            return _converted(image, lossy=kind == "JPEG", frames=frames)
    except Image.DecompressionBombError:
        raise BadInput(f"The image is larger than the limit of {SOURCE_PIXEL_LIMIT:,} pixels.") from None
    except Exception:  # Pillow's decoders raise errors of many kinds.
        raise BadInput(f"The {kind} image is damaged or cut short.") from None


def with_valid_images(output: Output) -> Output:
    """Prepares a tool's images, and says in its text which were changed or left out. It blocks."""
    lines, images = [output.text], []
    for number, (_, data) in enumerate(output.images, 1):
        try:
            picture = prepare_image(data)
        except BadInput as error:
            lines.append(f"[Left out: image {number}. {error}]")
        else:
            images.append((picture.media_type, picture.data))
            lines += [f"[Image {number}: {picture.note}]"] if picture.note else []
    return replace(output, text="\n".join(lines), images=tuple(images))


def _without_corrupt_metadata(png: bytes) -> bytes:
    """Drops optional chunks whose checksum is wrong. Browsers skip those, but Pillow refuses the file."""
    kept, at = bytearray(png[:8]), 8
    while chunk := png[at : at + 12 + int.from_bytes(png[at : at + 4])]:
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]:
            kept += chunk
        at += len(chunk)
    return bytes(kept)


def _converted(image: "Image", *, lossy: bool, frames: bool) -> Picture:
    from PIL.Image import alpha_composite, new
    from PIL.ImageOps import exif_transpose

    width, height = image.size
    if image.mode.startswith("I;16"):
        image = image.convert("I").point(lambda level: level / 256).convert("L")
    elif image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((SIDE_LIMIT, SIDE_LIMIT))
    notes = ["Only its first frame is shown."] if frames else []
    if image.size != (width, height):
        notes.append(f"Scaled from {width}×{height} to {image.width}×{image.height} pixels.")
    # Saving drops the EXIF orientation.
    image = exif_transpose(image)
    if not lossy and len(data := _saved(image, "PNG")) <= BYTE_LIMIT:
        return Picture("image/png", data, " ".join(notes))
    white = new("RGBA", image.size, "white")
    flat = alpha_composite(white, image.convert("RGBA")).convert("RGB")
    quality = 85
    while len(data := _saved(flat, "JPEG", quality=quality)) > BYTE_LIMIT and quality > 5:
        quality -= 20
    return Picture("image/jpeg", data, " ".join(notes))


def _saved(image: "Image", kind: str, **options: int) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()
