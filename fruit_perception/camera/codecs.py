"""Decodes JPEG, PNG and other image files. A corrupt image is rejected, never returned in part.

Pillow parses the header and applies the EXIF orientation. simplejpeg decodes JPEG, since OpenCV only prints
a warning for corrupt data and returns shifted or grey rows. Pillow decodes those with a harmless defect,
and OpenCV the other formats.
"""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
import simplejpeg
from PIL import Image, ImageOps

from fruit_perception.errors import InputError

MAX_PIXELS = 64_000_000

_WIDTH_TAG, _HEIGHT_TAG, _ORIENTATION_TAG = 256, 257, 274
_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, struct.error)
_HARMLESS_JPEG_WARNING = re.compile(r"\b[1-8] extraneous bytes|unknown JFIF revision|Invalid SOS parameters")
"""Defects of some webcams and phones that do not affect the pixels. libjpeg reports them only as text."""

# MAX_PIXELS is below the size that Pillow warns about, and corrupt EXIF data does not affect the pixels.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")


def check_image_size(width: int, height: int) -> None:
    """Raise an `InputError` if an image is empty or has more than `MAX_PIXELS`."""
    if width * height > MAX_PIXELS:
        raise InputError(f"image size {width}x{height} exceeds the limit of 64 megapixels: downscale it")
    if width <= 0 or height <= 0:
        raise InputError(f"the image is empty ({width}x{height})")


def decode_image_bytes(data: bytes, flags: int = cv2.IMREAD_COLOR) -> np.ndarray:
    """Decode `data`, the contents of an image file, to an (H, W) or (H, W, C) array.

    With `flags=cv2.IMREAD_COLOR`, return uint8 BGR with the EXIF orientation applied. `IMREAD_UNCHANGED` and
    `IMREAD_GRAYSCALE` keep the sensor's orientation, which is the one that a calibration describes.
    """
    header = _read_header(io.BytesIO(data))
    if flags == cv2.IMREAD_COLOR and header.mode == "F":
        raise InputError("the image has floating-point samples: convert it to 8 or 16 bits")
    pixels: np.ndarray | None = None
    if header.format in ("JPEG", "MPO"):
        pixels = _decode_jpeg(data, header, flags)
    else:
        with suppress(cv2.error):
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise InputError(f"the {header.format} image is corrupt, truncated or of an unsupported variant")
    if flags != cv2.IMREAD_COLOR or (orientation := _read_exif_orientation(header)) == 1:
        return pixels
    image = Image.fromarray(pixels)
    image.getexif()[_ORIENTATION_TAG] = orientation
    return np.array(ImageOps.exif_transpose(image))


def read_photo(path: Path) -> np.ndarray:
    """Read the image at `path` as (H, W, 3) uint8 BGR, with the EXIF orientation applied."""
    read_photo_size(path)  # rejects a large file of another type before it is loaded
    with _add_path_to_errors(path):
        return decode_image_bytes(path.read_bytes())


def read_photo_size(path: Path) -> tuple[int, int]:
    """Return the (width, height) of `read_photo(path)` from the header alone."""
    with _add_path_to_errors(path), path.open("rb") as file:
        header = _read_header(file)
        tiff_tags = getattr(header, "tag_v2", {})  # only recent Pillow applies a TIFF's orientation to .size
        width, height = tiff_tags.get(_WIDTH_TAG, header.width), tiff_tags.get(_HEIGHT_TAG, header.height)
        is_transposed = tiff_tags.get(_ORIENTATION_TAG, _read_exif_orientation(header)) in (5, 6, 7, 8)
        return (height, width) if is_transposed else (width, height)


@contextmanager
def _add_path_to_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, InputError) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _read_header(file: BinaryIO) -> Image.Image:
    try:
        header = Image.open(file, formats=("JPEG", "PNG", "BMP", "WEBP", "TIFF", "PPM"))
    except Image.DecompressionBombError:
        raise InputError("the image exceeds the limit of 64 megapixels: downscale it") from None
    except _PILLOW_ERRORS:
        raise InputError(
            "not a JPEG, PNG, BMP, WebP or TIFF image with integer samples, or its header is corrupt"
        ) from None
    check_image_size(*header.size)
    return header


def _read_exif_orientation(header: Image.Image) -> int:
    """Return the EXIF orientation, 1 to 8. A TIFF has its own tag, which OpenCV always applies."""
    exif = Image.Exif()
    with suppress(*_PILLOW_ERRORS):
        exif.load(header.info.get("exif", b""))
        return next((value for value in range(1, 9) if value == exif.get(_ORIENTATION_TAG)), 1)
    return 1


def _decode_jpeg(data: bytes, header: Image.Image, flags: int) -> np.ndarray:
    is_grey = flags == cv2.IMREAD_GRAYSCALE or (flags == cv2.IMREAD_UNCHANGED and header.mode == "L")
    try:
        pixels = simplejpeg.decode_jpeg(data, "GRAY" if is_grey else "BGR")
    except (ValueError, KeyError) as error:
        is_complete = data.rfind(b"\xff\xd9") > data.rfind(b"\xff\xda")  # an end marker after the last scan
        if is_complete and _HARMLESS_JPEG_WARNING.search(str(error)):
            with suppress(*_PILLOW_ERRORS):  # simplejpeg rejects a defect in the header even if not strict
                pixels = np.array(header.convert("L" if is_grey else "RGB"))
                return pixels if is_grey else cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
        raise InputError(f"the JPEG image is corrupt or truncated ({error})") from None
    return pixels[..., 0] if is_grey else pixels
