"""Decodes RVL, the run-length variable-length depth codec of compressed_depth_image_transport.

Reference: A. D. Wilson, "Fast lossless depth image compression", ISS 2017.
"""

import numpy as np

from fruit_perception.camera.codecs import check_image_size
from fruit_perception.camera.faults import CameraFault
from fruit_perception.util.compiled import kernel


def decode_rvl(data: bytes) -> np.ndarray:
    """Decode `data`, little-endian 32-bit words of width, height and codes, to an (H, W) uint16 image."""
    words = np.frombuffer(data, "<u4", len(data) // 4)
    if len(words) > 2:
        width, height = words[:2].tolist()
        check_image_size(width, height)
        pixels = np.zeros(width * height, np.uint16)
        if _decode_words(words[2:], pixels):
            return pixels.reshape(height, width)
    raise CameraFault("the RVL depth image is corrupt or truncated")


@kernel
def _decode_words(words: np.ndarray, pixels: np.ndarray) -> bool:
    """Fill the zeroed `pixels`, and return whether `words` describe exactly that many.

    Each nibble, from the top of a word, has a continuation bit and 3 bits of a number, lowest first. The
    numbers are a count of zeros, a count of valid pixels, and that many zigzag differences; and so on.
    """
    index = number = shift = depth = 0
    remaining_count = -1  # of differences; 0 expects their count, and -1 the count of zeros
    for nibble_index in range(8 * len(words)):
        nibble = (int(words[nibble_index >> 3]) >> (28 - 4 * (nibble_index & 7))) & 15
        number |= (nibble & 7) << shift
        shift += 3
        if shift > 33:
            return False
        if nibble & 8:
            continue
        if remaining_count < 0:
            index, remaining_count = index + number, 0
        elif remaining_count == 0:
            if index + number > len(pixels):
                return False
            remaining_count = number if number else -1
        else:
            depth += (number >> 1) ^ -(number & 1)
            pixels[index] = depth & 0xFFFF
            index, remaining_count = index + 1, remaining_count - 1 if remaining_count > 1 else -1
        if index == len(pixels) and remaining_count < 0:
            return True
        number = shift = 0
    return False
