import gzip
import struct
from itertools import takewhile

import cv2
import numpy as np
import pytest
from recordings import set_pixels

from fruit_perception.bags.reader import Bag
from fruit_perception.bags.typestore import create_bag_message
from fruit_perception.camera.decoding import decode_colour, decode_depth, decode_grey
from fruit_perception.errors import InputError

BGR = cv2.resize(np.random.default_rng(0).integers(30, 220, (3, 4, 3), np.uint8), (128, 96))
GREY = cv2.cvtColor(BGR, cv2.COLOR_BGR2GRAY)
DEPTH_MM = np.random.default_rng(1).integers(200, 3000, (12, 16)).astype(np.uint16)


def create_image(pixels, encoding, padding=0):
    return set_pixels(create_bag_message("sensor_msgs/msg/Image"), pixels, encoding, padding)


def create_compressed_image(pixels, suffix, format_name, prefix=b""):
    data = prefix + cv2.imencode(suffix, pixels)[1].tobytes()
    return create_bag_message(
        "sensor_msgs/msg/CompressedImage", format=format_name, data=np.frombuffer(data, np.uint8)
    )


def create_bayer_mosaic(pattern):
    pixels = np.empty(BGR.shape[:2], np.uint8)
    for index, channel in enumerate(pattern):
        cells = slice(index // 2, None, 2), slice(index % 2, None, 2)
        pixels[cells] = BGR[cells][..., "bgr".index(channel)]
    return pixels


def convert_to_yuv422(luma_first):
    blue, green, red = np.moveaxis(BGR / 255, -1, 0)  # BT.601, studio range
    luma = 16 + 65.481 * red + 128.553 * green + 24.966 * blue
    chroma = 128 - 37.797 * red - 74.203 * green + 112 * blue
    chroma[:, 1::2] = (128 + 112 * red - 93.786 * green - 18.214 * blue)[:, ::2]
    return np.dstack([luma, chroma] if luma_first else [chroma, luma]).round().astype(np.uint8)


def decode_depth_m(message):
    depth = decode_depth(message)
    return depth.image * depth.metres_per_unit


LOSSLESS_IMAGES = {
    "bgr8": BGR,
    "8UC3": BGR,
    "rgb8": BGR[..., ::-1],
    "bgra8": cv2.cvtColor(BGR, cv2.COLOR_BGR2BGRA),
    "rgba8": cv2.cvtColor(BGR, cv2.COLOR_BGR2RGBA),
    "rgb16": (BGR[..., ::-1].astype(np.uint16) << 8).astype(">u2"),
}
LOSSY_IMAGES = {
    **{f"bayer_{pattern}8": create_bayer_mosaic(pattern) for pattern in ("rggb", "bggr", "gbrg", "grbg")},
    "bayer_grbg16": create_bayer_mosaic("grbg").astype(np.uint16) << 8,
    "yuv422": convert_to_yuv422(luma_first=False),
    "yuv422_yuy2": convert_to_yuv422(luma_first=True),
}


@pytest.mark.parametrize("padding", [0, 7, 64])
@pytest.mark.parametrize("encoding", LOSSLESS_IMAGES | LOSSY_IMAGES)
def test_decode_colour_and_grey_support_each_encoding(encoding, padding):
    message = create_image((LOSSLESS_IMAGES | LOSSY_IMAGES)[encoding], encoding, padding)
    assert np.abs(decode_colour(message).astype(int) - BGR).mean() <= (
        0 if encoding in LOSSLESS_IMAGES else 1.5
    )
    assert np.corrcoef(decode_grey(message).ravel(), GREY.ravel())[0, 1] > 0.995


def test_decode_colour_does_not_copy_bgr8():
    message = create_image(BGR, "bgr8")
    assert np.shares_memory(decode_colour(message), message.data)


@pytest.mark.parametrize(
    ("pixels", "suffix", "format_name"),
    [
        *(
            (BGR, ".jpg", format_name)
            for format_name in ("jpg", "jpeg", "", "png", "rgb8; jpeg compressed bgr8")
        ),
        (BGR, ".png", "rgb8; png compressed bgr8"),
        (BGR[..., ::-1], ".png", "rgb8; png compressed rgb8"),
        (LOSSLESS_IMAGES["bgra8"], ".png", "png"),
        (create_bayer_mosaic("gbrg"), ".png", "bayer_gbrg8; png compressed "),
    ],
)
def test_decode_colour_uses_channel_order_of_compressed_format(pixels, suffix, format_name):
    message = create_compressed_image(pixels, suffix, format_name)
    assert np.abs(decode_colour(message).astype(int) - BGR).mean() < 2
    assert np.abs(decode_grey(message).astype(int) - GREY).mean() < 2


@pytest.mark.parametrize(
    "message", [create_image(GREY, "mono8"), create_compressed_image(GREY, ".jpg", "jpeg")]
)
def test_decode_colour_rejects_mono_image(message):
    with pytest.raises(InputError, match="needs colour"):
        decode_colour(message)


@pytest.mark.parametrize(
    "message",
    [
        create_image(DEPTH_MM, "16UC1"),
        create_image(DEPTH_MM.astype(">u2"), "mono16", padding=3),
        create_image((DEPTH_MM / 1000).astype(">f4"), "32FC1", padding=8),
        create_compressed_image(DEPTH_MM, ".png", "16UC1; png compressed "),
        create_compressed_image(DEPTH_MM, ".png", "16UC1; compressedDepth png", bytes(12)),
    ],
)
def test_decode_depth_takes_units_from_encoding(message):
    assert decode_depth_m(message) == pytest.approx(DEPTH_MM / 1000, abs=1e-6)


def test_decode_depth_inverts_float_compressed_depth():
    scale, offset = 10100.0, -1009.0
    inverse = np.round(scale / (DEPTH_MM / 1000) + offset).astype(np.uint16)
    inverse[0, 0] = 0
    depth_m = decode_depth_m(
        create_compressed_image(
            inverse, ".png", "32FC1; compressedDepth", struct.pack("<iff", 0, scale, offset)
        )
    )
    assert np.isnan(depth_m[0, 0])
    assert depth_m[1:] == pytest.approx(DEPTH_MM[1:] / 1000, abs=1e-3)


@pytest.mark.parametrize(
    "message", [create_image(GREY, "mono8"), create_compressed_image(GREY, ".jpg", "16UC1; jpeg compressed")]
)
def test_decode_depth_rejects_8_bit_image(message):
    with pytest.raises(InputError, match="16UC1 or 32FC1"):
        decode_depth(message)


@pytest.mark.parametrize(
    ("field", "value"),
    [("data", BGR.ravel()[:-1]), ("step", 100), ("height", 48), ("width", 0), ("encoding", "x")],
)
def test_decode_colour_rejects_inconsistent_image(field, value):
    message = create_image(BGR, "bgr8")
    setattr(message, field, value)
    with pytest.raises(InputError):
        decode_colour(message)


@pytest.mark.parametrize("bit_count", [10, 12, 14])
def test_decode_colour_scales_samples_in_low_bits(bit_count):
    assert np.array_equal(decode_colour(create_image(BGR.astype(np.uint16) << (bit_count - 8), "bgr16")), BGR)


@pytest.mark.parametrize("height", [96, 144])
def test_decode_colour_reads_nv12(height):
    planar = cv2.cvtColor(BGR, cv2.COLOR_BGR2YUV_I420)
    message = create_image(np.vstack([planar[:96], planar[96:].reshape(2, -1).T.reshape(48, 128)]), "nv12", 4)
    message.height = height
    assert np.abs(decode_colour(message).astype(int) - BGR).mean() < 2


def create_bytes_message(format_name, data):
    return create_bag_message(
        "sensor_msgs/msg/CompressedImage", format=format_name, data=np.frombuffer(data, np.uint8)
    )


def test_decode_colour_reads_zstd_transport():
    data = struct.pack("<IIBII", 96, 128, 0, 384, 4) + b"rgb8" + gzip.compress(BGR[..., ::-1].tobytes())
    assert np.array_equal(decode_colour(create_bytes_message("zstd", data)), BGR)
    with pytest.raises(InputError, match="truncated"):
        decode_colour(create_bytes_message("zstd", data[:-20]))


def encode_rvl(pixels):
    values, numbers, previous = pixels.ravel().tolist(), [], 0
    while values:
        zero_count = len(list(takewhile(lambda value: not value, values)))
        run = list(takewhile(bool, values[zero_count:]))
        numbers += [zero_count, len(run)]
        for value in run:
            numbers.append(2 * abs(value - previous) - (value < previous))
            previous = value
        values = values[zero_count + len(run) :]
    digits = [[int(digit) for digit in reversed(f"{number:o}")] for number in numbers]
    nibbles = "".join(
        f"{digit + 8 * (i < len(each) - 1):x}" for each in digits for i, digit in enumerate(each)
    )
    words = [int(nibbles[i : i + 8].ljust(8, "0"), 16) for i in range(0, len(nibbles), 8)]
    return np.array([*pixels.shape[::-1], *words], "<u4").tobytes()


@pytest.mark.parametrize("seed", range(6))
def test_decode_depth_reads_rvl(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(1, 65536, (12, 16), np.uint16) * (rng.random((12, 16)) >= seed / 5)
    data = bytes(12) + encode_rvl(pixels)
    assert np.array_equal(
        decode_depth(create_bytes_message("16UC1; compressedDepth rvl", data)).image, pixels
    )
    with pytest.raises(InputError, match="truncated"):
        decode_depth(create_bytes_message("16UC1; compressedDepth rvl", data[:-8]))


def test_decoders_agree_across_real_transports(data):
    def read_first_message(bag, topic):
        with Bag(data / f"bags/foreign/ros1-spot-codecs/{bag}.bag") as reader:
            return next(reader.read_first_messages(f"/spot/{topic}" + ("" if bag == "raw" else f"/{bag}"), 1))

    raw = decode_depth_m(read_first_message("raw", "depth/frontleft/image"))
    assert 0.3 < np.median(raw[raw > 0]) < 5
    for codec in ("compressed", "compressedDepth"):
        assert np.array_equal(decode_depth_m(read_first_message(codec, "depth/frontleft/image")), raw)
    uncompressed, jpeg = (
        decode_colour(read_first_message(bag, "camera/hand_color/image")) for bag in ("raw", "compressed")
    )
    assert jpeg.mean(axis=(0, 1)) == pytest.approx(uncompressed.mean(axis=(0, 1)), abs=1)
    assert jpeg.mean(axis=(0, 1))[::-1] != pytest.approx(uncompressed.mean(axis=(0, 1)), abs=1)
