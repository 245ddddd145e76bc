"""Pairs images with message_filters and unpacks them with cv_bridge, where ROS provides those packages."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from math import prod

import numpy as np
from rclpy.duration import Duration

from fruit_perception.camera.decoding import unpack_image
from fruit_perception.camera.faults import FaultLog
from fruit_perception.camera.frame_loop import BUILT_IN_BACKEND, ImageBackend
from fruit_perception.camera.messages import Message, Stream, get_stamp_ns
from fruit_perception.camera.time_synchronizer import (
    MAX_COMPRESSED_QUEUE_LENGTH,
    ImagePair,
    ImageQueue,
    TimeSynchronizer,
)

_IMPORT_ERROR = ""
IMPORT_WARNING = ""
"""Why cv_bridge or message_filters is unusable, if it is installed. The ROS wheels have neither."""
try:
    from cv_bridge import CvBridge, CvBridgeError
    from message_filters import ApproximateTimeSynchronizer, SimpleFilter
except Exception as error:  # an extension that was built for another numpy raises any type
    _IMPORT_ERROR = str(error) or type(error).__name__
    if not (isinstance(error, ModuleNotFoundError) and error.name in ("cv_bridge", "message_filters")):
        IMPORT_WARNING = (
            f"cv_bridge or message_filters is installed but fails to import ({_IMPORT_ERROR}), so images are "
            "paired and decoded without them. Use the numpy and OpenCV that ROS was built with."
        )


class MessageFiltersSynchronizer(TimeSynchronizer):
    """Leaves the matching to `ApproximateTimeSynchronizer`.

    The base class adds what message_filters lacks: it handles time jumps, and counts and explains drops.
    """

    def __init__(self, topics: Mapping[Stream, str], max_skew_ns: int, faults: FaultLog) -> None:
        super().__init__(topics, max_skew_ns, faults)
        self._inputs = {queue: SimpleFilter() for queue in self.queues.values()}
        self._filter = ApproximateTimeSynchronizer(
            list(self._inputs.values()), MAX_COMPRESSED_QUEUE_LENGTH, 0.0
        )
        self._filter_queues = dict(zip(self._inputs, self._filter.queues, strict=True))
        self._pairs: list[ImagePair] = []
        self._filter.registerCallback(
            lambda *pair: self._pairs.append(pair)
        )  # must not raise: a lock is held

    def _enqueue_image(self, queue: ImageQueue, image: Message) -> None:
        super()._enqueue_image(queue, image)
        self._filter.slop = Duration(nanoseconds=self.tolerance_ns + 1)  # the bound is exclusive
        previous_pair_count = len(self._pairs)
        self._inputs[queue].signalMessage(image)
        for pair in self._pairs[previous_pair_count:]:
            for paired_queue, paired_image in zip(self._inputs, pair, strict=True):
                while paired_queue.images[0] is not paired_image:
                    self._drop_oldest_image(paired_queue)
                paired_queue.images.popleft()

    def _pop_pairs(self) -> list[ImagePair]:
        # No two queued images match, and later images are further still from the oldest one.
        while self._colour.images and self._secondary.images:
            self._drop_oldest_image(min(self._colour, self._secondary, key=ImageQueue.get_stamp_ns))
        pairs, self._pairs = self._pairs, []
        return pairs

    def _drop_oldest_image(self, queue: ImageQueue) -> None:
        self._filter_queues[queue].pop(get_stamp_ns(queue.images[0]), None)
        super()._drop_oldest_image(queue)


class CvBridgeUnpacker:
    """An `ImageUnpacker` that uses cv_bridge, and `unpack_image` only for what cv_bridge cannot read."""

    def __init__(self) -> None:
        self._bridge = CvBridge()

    def __call__(self, image: Message) -> np.ndarray:
        with suppress(CvBridgeError):  # an encoding that is newer than the installed cv_bridge
            dtype, channel_count = self._bridge.encoding_to_dtype_with_channels(image.encoding)
            unpadded_size = prod((image.height, image.width, channel_count, np.dtype(dtype).itemsize))
            # cv_bridge shears rows whose padding is not whole pixels, and cannot swap bytes under numpy 2.
            if len(image.data) == unpadded_size and not image.is_bigendian:
                return self._bridge.imgmsg_to_cv2(image)
        return unpack_image(image)


@cache
def select_image_backend() -> ImageBackend:
    """Return the message_filters and cv_bridge backend if both are installed, or else the built-in one."""
    if _IMPORT_ERROR:
        return BUILT_IN_BACKEND._replace(name=f"{BUILT_IN_BACKEND.name} ({_IMPORT_ERROR})")
    return ImageBackend("message_filters and cv_bridge", MessageFiltersSynchronizer, CvBridgeUnpacker())
