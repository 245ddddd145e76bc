"""Decodes Image and CompressedImage messages to colour, grey or depth arrays."""

import re
import struct
import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import cv2
import numpy as np

from fruit_perception.camera.codecs import check_image_size, decode_image_bytes
from fruit_perception.camera.faults import CameraFault, DropReason
from fruit_perception.camera.frame import DepthView
from fruit_perception.camera.messages import Message
from fruit_perception.camera.rvl import decode_rvl

ImageUnpacker = Callable[[Message], np.ndarray]
"""Returns an Image's pixels in its own encoding, as cv_bridge's "passthrough" does."""


class _PixelFormat(NamedTuple):
    """The memory layout of an encoding, and its `cv2.cvtColor` codes."""

    dtype: str
    channels: int
    to_bgr: int | None = None
    to_grey: int | None = None


_CHANNEL_LAYOUTS = {
    "bgr": (3, None, cv2.COLOR_BGR2GRAY),
    "rgb": (3, cv2.COLOR_RGB2BGR, cv2.COLOR_RGB2GRAY),
    "bgra": (4, cv2.COLOR_BGRA2BGR, cv2.COLOR_BGRA2GRAY),
    "rgba": (4, cv2.COLOR_RGBA2BGR, cv2.COLOR_RGBA2GRAY),
    "mono": (1, None, None),
    # OpenCV names a Bayer pattern by the second and third pixels of its second row.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2BGR, cv2.COLOR_BayerBG2GRAY),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2BGR, cv2.COLOR_BayerRG2GRAY),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2BGR, cv2.COLOR_BayerGR2GRAY),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2BGR, cv2.COLOR_BayerGB2GRAY),
}
_PIXEL_FORMATS = {
    **{
        f"{name}{8 * byte_count}": _PixelFormat(f"u{byte_count}", *layout)
        for name, layout in _CHANNEL_LAYOUTS.items()
        for byte_count in (1, 2)
    },
    "uyvy": _PixelFormat("u1", 2, cv2.COLOR_YUV2BGR_UYVY, cv2.COLOR_YUV2GRAY_UYVY),
    "yuyv": _PixelFormat("u1", 2, cv2.COLOR_YUV2BGR_YUY2, cv2.COLOR_YUV2GRAY_YUY2),
    "32fc1": _PixelFormat("f4", 1),
}
_ENCODING_ALIASES = {
    "8uc1": "mono8",
    "8uc3": "bgr8",
    "8uc4": "bgra8",
    "16uc1": "mono16",
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
}
_METRES_PER_UNIT = {"mono16": 0.001, "32fc1": 1.0}  # REP 118
_PNG_SIGNATURE, _JPEG_SIGNATURE = b"\x89PNG", b"\xff\xd8"
_COMPRESSED_DEPTH_HEADER = struct.Struct("<4xff")  # scale and offset of the inverse depth
_ZSTD_HEADER = struct.Struct("<IIBII")  # height, width, is_bigendian, step, length of the encoding
_SEMI_PLANAR_CODES = {"nv12": cv2.COLOR_YUV2BGR_NV12, "nv21": cv2.COLOR_YUV2BGR_NV21}


def unpack_image(message: Message) -> np.ndarray:
    """Return the pixels of the Image `message` in its own encoding, as (H, W) or (H, W, C).

    The result is a view of `message.data`, unless that is big-endian or unaligned.
    """
    layout = _PIXEL_FORMATS[_validate_image(message)]
    dtype = np.dtype((">" if message.is_bigendian else "<") + layout.dtype)
    shape = (message.height, message.width, layout.channels)
    strides = (message.step, layout.channels * dtype.itemsize, dtype.itemsize)
    pixels: np.ndarray = np.ndarray(shape, dtype, np.frombuffer(message.data, np.uint8), strides=strides)
    pixels = np.require(pixels, layout.dtype, "A")
    return pixels[..., 0] if layout.channels == 1 else pixels


def decode_colour(message: Message, unpack: ImageUnpacker = unpack_image) -> np.ndarray:
    """Decode an Image or CompressedImage `message` to (H, W, 3) uint8 BGR."""
    pixels, encoding = _decode_pixels(message, unpack)
    layout = _PIXEL_FORMATS[encoding]
    if layout.to_grey is None:
        raise CameraFault(
            f"the image encoding is {encoding}, but detection needs colour: use the camera's colour topic",
            DropReason.ENCODING,
        )
    if pixels.dtype == np.uint16:
        # Sensors put 10, 12, 14 or 16 bits in the low bits, and the message does not say how many.
        bit_count = max(10, (int(pixels.max()).bit_length() + 1) // 2 * 2)
        pixels = (pixels >> (bit_count - 8)).astype(np.uint8)
    return _convert_colour(pixels, layout.to_bgr)


def decode_grey(message: Message, unpack: ImageUnpacker = unpack_image) -> np.ndarray:
    """Decode an Image or CompressedImage `message` to (H, W) uint8 intensity."""
    pixels, encoding = _decode_pixels(message, unpack, prefer_grey=True)
    if encoding == "32fc1" or "depth" in getattr(message, "format", "").lower():
        raise CameraFault(
            "the right image is a depth image: set depth_source to 'depth'", DropReason.ENCODING
        )
    grey = _convert_colour(pixels, _PIXEL_FORMATS[encoding].to_grey)
    if grey.dtype == np.uint16:  # sensors use 10 to 16 bits, and stereo matching is invariant to gain
        return cv2.convertScaleAbs(grey, alpha=255 / max(int(grey.max()), 255))
    return grey


def decode_depth(message: Message, unpack: ImageUnpacker = unpack_image) -> DepthView:
    """Decode an Image or CompressedImage `message` to (H, W) depth, in the units of its encoding."""
    pixels, encoding = _decode_pixels(message, unpack)
    if encoding not in _METRES_PER_UNIT:
        raise CameraFault(
            f"unsupported depth encoding '{encoding}'; expected 16UC1 or 32FC1 (mm or m), raw or as "
            "compressedDepth. This may be a colourized depth topic",
            DropReason.ENCODING,
        )
    return DepthView(pixels, _METRES_PER_UNIT[encoding])


def get_encoding(message: Message) -> str:
    """Return the `encoding` of an Image or the `format` of a CompressedImage, unmodified."""
    return message.format if hasattr(message, "format") else message.encoding


def _normalize_encoding(encoding: str) -> str:
    name = encoding.strip().lower()
    return _ENCODING_ALIASES.get(name, name)


def _validate_image(message: Message) -> str:
    """Check the encoding, size and step of an Image, and return its normalized encoding."""
    encoding = _normalize_encoding(message.encoding)
    if encoding not in _PIXEL_FORMATS:
        raise CameraFault(
            f"unsupported encoding {message.encoding!r:.40}: set the driver to bgr8 or rgb8 (depth: 16UC1)",
            DropReason.ENCODING,
        )
    check_image_size(message.width, message.height)
    layout = _PIXEL_FORMATS[encoding]
    row_bytes = message.width * layout.channels * np.dtype(layout.dtype).itemsize
    min_bytes = message.step * (message.height - 1) + row_bytes  # the last row needs no padding
    # A whole extra row means that the size or step is wrong, and the image would be sheared.
    if message.step < row_bytes or not min_bytes <= len(message.data) < message.step * (message.height + 1):
        raise CameraFault(
            f"{len(message.data)} bytes with step {message.step} are not a {message.width}x{message.height} "
            f"{encoding} image: check the driver and its cable"
        )
    return encoding


def _decode_pixels(
    message: Message, unpack: ImageUnpacker, prefer_grey: bool = False
) -> tuple[np.ndarray, str]:
    """Return the pixels of an Image or CompressedImage, and their normalized encoding."""
    if getattr(message, "format", "") == "zstd":
        message, unpack = _decompress_zstd_transport(bytes(message.data)), unpack_image
    if not hasattr(message, "format"):
        if code := _SEMI_PLANAR_CODES.get(_normalize_encoding(message.encoding)):
            return _convert_colour(_unpack_semi_planar(message), code), "bgr8"
        encoding = _validate_image(message)
        return unpack(message), encoding
    format_name, data = message.format.lower(), bytes(message.data)
    raw_encoding = _normalize_encoding(format_name.partition(";")[0])
    if "compresseddepth" in format_name:
        return _decode_compressed_depth(data, format_name, raw_encoding)
    if re.search("h26[45]|hevc|av1|vp9|theora", format_name):
        raise CameraFault(
            f"unsupported video format {format_name!r:.40}: publish JPEG or PNG", DropReason.ENCODING
        )
    # The last word of image_transport's format is the channel order that it passed to the encoder.
    channel_order = "rgb" if "compressed rgb" in format_name else "bgr"
    is_jpeg = data.startswith(_JPEG_SIGNATURE)
    luma_only = prefer_grey and channel_order == "bgr" and is_jpeg and "bayer" not in raw_encoding
    pixels = decode_image_bytes(data, cv2.IMREAD_GRAYSCALE if luma_only else cv2.IMREAD_UNCHANGED)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise CameraFault(f"unsupported pixel type {pixels.dtype}: publish 8 or 16 bits", DropReason.ENCODING)
    if pixels.ndim == 3:
        layout_name = f"{channel_order}a" if pixels.shape[2] == 4 else channel_order
    else:
        pattern = raw_encoding.rstrip("168")  # without the bit depth, 8 or 16
        layout_name = pattern if pattern.startswith("bayer") and pattern in _CHANNEL_LAYOUTS else "mono"
    return pixels, f"{layout_name}{8 * pixels.itemsize}"


def _unpack_semi_planar(message: Message) -> np.ndarray:
    """Return the (3 H / 2, W) luma and chroma rows of a YUV 4:2:0 Image, whose `height` is H or 3 H / 2."""
    check_image_size(message.width, message.height)
    data = np.frombuffer(message.data, np.uint8)
    row_count = len(data) // max(message.step, 1)
    if message.step < message.width or row_count not in (message.height * 3 // 2, message.height):
        raise CameraFault(
            f"{len(data)} bytes with step {message.step} are not a {message.width}x{message.height} "
            f"{message.encoding} image: check the driver and its cable"
        )
    return data[: row_count * message.step].reshape(row_count, -1)[:, : message.width]


def _decompress_zstd_transport(data: bytes) -> Message:
    """Return the Image in a message of zstd_image_transport, which despite its name uses zlib."""
    try:
        height, width, is_bigendian, step, name_length = _ZSTD_HEADER.unpack_from(data)
        check_image_size(width, height)
        payload_offset = _ZSTD_HEADER.size + name_length
        decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)  # a gzip or a zlib header
        pixels = decompressor.decompress(data[payload_offset:], 2 * height * min(step, 8 * width + 256) + 1)
        if not decompressor.eof:
            raise zlib.error("the stream is incomplete")
    except (struct.error, zlib.error) as error:
        raise CameraFault(f"the zstd image is corrupt or truncated ({error})") from None
    encoding = data[_ZSTD_HEADER.size : payload_offset].decode(errors="replace")
    return SimpleNamespace(
        height=height, width=width, is_bigendian=is_bigendian, step=step, encoding=encoding, data=pixels
    )


def _decode_compressed_depth(data: bytes, format_name: str, raw_encoding: str) -> tuple[np.ndarray, str]:
    header_size = 0 if data.startswith(_PNG_SIGNATURE) else _COMPRESSED_DEPTH_HEADER.size
    payload = data[header_size:]
    pixels = (
        decode_rvl(payload) if "rvl" in format_name else decode_image_bytes(payload, cv2.IMREAD_UNCHANGED)
    )
    if pixels.dtype != np.uint16 or pixels.ndim != 2:
        raise CameraFault(
            f"the compressedDepth image is {pixels.dtype} {pixels.shape}; expected one 16-bit channel: "
            "check the driver",
            DropReason.ENCODING,
        )
    if raw_encoding == "mono16":
        return pixels, raw_encoding
    if raw_encoding != "32fc1" or not header_size:
        raise CameraFault(
            f"format {format_name!r:.60} does not state the depth units: it should start with 16UC1 or 32FC1",
            DropReason.ENCODING,
        )
    scale, offset = _COMPRESSED_DEPTH_HEADER.unpack_from(data)  # the PNG holds scale / depth + offset
    with np.errstate(all="ignore"):
        depth_table_m = np.float32(scale) / (np.arange(1 << 16, dtype=np.float32) - np.float32(offset))
    depth_table_m[0] = np.nan
    return depth_table_m[pixels], raw_encoding


def _convert_colour(pixels: np.ndarray, code: int | None) -> np.ndarray:
    try:
        return pixels if code is None else cv2.cvtColor(pixels, code)
    except cv2.error:
        raise CameraFault(
            f"image size {pixels.shape[1]}x{pixels.shape[0]} is invalid for its encoding: check the driver"
        ) from None
