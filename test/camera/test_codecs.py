import io
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from fruit_perception.camera.codecs import decode_image_bytes, read_photo, read_photo_size
from fruit_perception.errors import InputError

BGR = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8), (160, 120))
PHOTO = Image.fromarray(BGR[..., ::-1].copy())


def encode_image(suffix):
    return cv2.imencode(suffix, BGR)[1].tobytes()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_photo_applies_exif_orientation(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"rotated.{suffix}"
    exif[0x0112] = orientation
    PHOTO.save(path, exif=exif)
    PHOTO.save(tmp_path / "lossless.png", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "lossless.png")))[..., ::-1]
    assert read_photo_size(path) == expected.shape[1::-1]
    assert np.abs(read_photo(path).astype(int) - expected).mean() < 5


def test_decode_image_bytes_ignores_orientation_of_camera_images():
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    PHOTO.save(file, "JPEG", exif=exif)
    assert decode_image_bytes(file.getvalue(), cv2.IMREAD_UNCHANGED).shape == BGR.shape


@pytest.mark.parametrize("pixels", [cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA), BGR.astype(np.uint16) * 257])
def test_read_photo_handles_alpha_16_bits_and_unicode_names(tmp_path, pixels):
    path = tmp_path / "pommes d'été 1.PNG"
    path.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
    assert np.array_equal(read_photo(path), BGR)


@pytest.mark.parametrize(("mode", "options"), [("CMYK", {}), ("RGB", {"progressive": True})])
def test_read_photo_decodes_cmyk_and_progressive_jpeg(tmp_path, mode, options):
    PHOTO.convert(mode).save(tmp_path / "a.jpg", quality=95, **options)
    assert np.abs(read_photo(tmp_path / "a.jpg").astype(int) - BGR).mean() < 4
    assert np.array_equal(read_photo(tmp_path / "a.jpg"), cv2.imread(str(tmp_path / "a.jpg")))


JPEG = encode_image(".jpg")
JPEG_DEFECTS = {
    "padding after the scan": JPEG[:-2] + bytes(8) + JPEG[-2:],
    "padding between segments": JPEG.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "trailing data": JPEG + b"motion photo" * 99,
    "unknown JFIF version": JPEG.replace(b"JFIF\0\x01", b"JFIF\0\x00", 1),
    "invalid spectral selection": JPEG.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00", 1),
}


@pytest.mark.parametrize("defect", JPEG_DEFECTS)
def test_decode_image_bytes_accepts_harmless_jpeg_defects(defect):
    assert JPEG_DEFECTS[defect] != JPEG
    assert np.array_equal(decode_image_bytes(JPEG_DEFECTS[defect]), decode_image_bytes(JPEG))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".webp", ".tiff"])
@pytest.mark.parametrize("fraction", [0, 0.01, 0.5, 0.95])
def test_decode_image_bytes_rejects_truncated_image(suffix, fraction):
    data = encode_image(suffix)
    with pytest.raises(InputError):
        decode_image_bytes(data[: int(fraction * len(data))])


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_decode_image_bytes_rejects_image_with_missing_bytes(suffix):
    data = encode_image(suffix)
    with pytest.raises(InputError, match="corrupt"):
        decode_image_bytes(data[:2000] + data[3400:])


@pytest.mark.parametrize("side", [8001, 10_000, 60_000])
def test_decode_image_bytes_rejects_oversized_image_from_header(side):
    data = bytearray(encode_image(".png"))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(InputError, match="64 megapixels"):
        decode_image_bytes(bytes(data))
