"""In-place edits of a frame's simulated messages, which reproduce the formats of real drivers."""

import array

import cv2
import numpy as np
from sensor_msgs.msg import CompressedImage

from fruit_perception.camera.decoding import unpack_image
from fruit_perception.camera.messages import get_stamp_ns
from fruit_perception.messages.geometry import create_header
from fruit_perception.nodes.runtime import create_ros_message


def set_image_pixels(image, pixels, encoding=None, padding=0, big_endian=False):
    rows = np.ascontiguousarray(pixels.byteswap() if big_endian else pixels).reshape(len(pixels), -1)
    rows = np.pad(rows.view(np.uint8), ((0, 0), (0, padding)))
    image.height, image.width = pixels.shape[:2]
    image.encoding, image.is_bigendian = encoding or image.encoding, int(big_endian)
    image.step, image.data = rows.shape[1], array.array("B", rows.tobytes())


def reencode_image(topic, transform_pixels, encoding=None, **layout):
    return lambda messages: set_image_pixels(
        messages[topic], transform_pixels(unpack_image(messages[topic])), encoding, **layout
    )


def convert_encoding(code, encoding, topic="image"):
    return reencode_image(topic, lambda pixels: cv2.cvtColor(pixels, code), encoding)


def compress_images(topic, label, suffix, transport="compressed", prefix=b""):
    def edit(messages):
        image = messages.pop(topic)
        data = array.array("B", prefix + cv2.imencode(suffix, unpack_image(image))[1].tobytes())
        messages[f"{topic}/{transport}"] = CompressedImage(header=image.header, format=label, data=data)

    return edit


def shift_stamps(topic, offset_ns=0, frame_id=None):
    def edit(messages):
        message = messages[topic]
        message.header = create_header(
            create_ros_message, get_stamp_ns(message) + offset_ns, frame_id or message.header.frame_id
        )

    return edit


def compose_edits(*edits):
    return lambda messages: [edit(messages) for edit in edits]


def convert_to_bayer(bgr):
    """Return the RGGB Bayer mosaic of a BGR image."""
    raw = bgr[..., 1].copy()
    raw[::2, ::2], raw[1::2, 1::2] = bgr[::2, ::2, 2], bgr[1::2, 1::2, 0]
    return raw


def convert_to_uyvy(bgr):
    blue, green, red = bgr.astype(float).transpose(2, 0, 1)
    luma = 16 + 0.257 * red + 0.504 * green + 0.098 * blue
    chroma = 128 - 0.148 * red - 0.291 * green + 0.439 * blue
    chroma[:, 1::2] = (128 + 0.439 * red - 0.368 * green - 0.071 * blue)[:, 1::2]
    return np.dstack([chroma, luma]).round().astype(np.uint8)


LOSSLESS_EDITS = {
    "rgb8": convert_encoding(cv2.COLOR_BGR2RGB, "rgb8"),
    "rgba8": convert_encoding(cv2.COLOR_BGR2RGBA, "rgba8"),
    "bgra8": convert_encoding(cv2.COLOR_BGR2BGRA, "bgra8"),
    "padded step": reencode_image("image", lambda pixels: pixels, padding=64),
    "bgr16": reencode_image("image", lambda pixels: pixels.astype(np.uint16) << 8, "bgr16"),
    "big-endian": reencode_image(
        "image", lambda pixels: pixels.astype(np.uint16) << 8, "bgr16", big_endian=True
    ),
    "mono right": convert_encoding(cv2.COLOR_BGR2GRAY, "mono8", "right/image"),
}
LOSSY_EDITS = {
    "Bayer": reencode_image("image", convert_to_bayer, "bayer_rggb8"),
    "yuv422": reencode_image("image", convert_to_uyvy, "yuv422"),
    "uyvy": reencode_image("image", convert_to_uyvy, "uyvy"),
    "dim mono right": reencode_image(
        "right/image", lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY) // 2, "mono8"
    ),
}
