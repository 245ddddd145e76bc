"""The services for picking and for the map, and the `obstacles` topic."""

from collections.abc import Callable
from functools import partial
from os.path import realpath
from pathlib import Path
from time import monotonic, monotonic_ns, time
from typing import Any

import numpy as np
from geometry_msgs.msg import PoseStamped
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from fruit_perception.camera.camera import SynchronizedMessages
from fruit_perception.camera.messages import get_frame_id
from fruit_perception.camera.transforms import TransformBuffer
from fruit_perception.errors import InputError
from fruit_perception.fruit import Fruit
from fruit_perception.harvest.map_file import MapFileError, load_map, save_map
from fruit_perception.harvest.picking import UNVERIFIED_MESSAGE, Offer, Picker, Request
from fruit_perception.harvest.refusal import Refusal
from fruit_perception.harvest.tracking import Tracker
from fruit_perception.messages.fruits import create_fruit_message
from fruit_perception.messages.geometry import create_header, create_pose_from_matrix
from fruit_perception.messages.markers import IDS_PER_RUN
from fruit_perception.messages.point_cloud import create_point_cloud
from fruit_perception.msg import ErrorCode, FruitStatus
from fruit_perception.nodes.map_store import MapStore
from fruit_perception.nodes.pick_requests import NotReadyError, convert_request, get_error_code
from fruit_perception.nodes.runtime import create_ros_message
from fruit_perception.srv import ClearMap, ListFruit, MapFile, NextFruit, ReportPick

DENSE_DEPTH_PERIOD_S = 0.5
"""For `obstacles` and the approach marker, which each cost about one frame's time with stereo."""
REJECTION_WARNING_S = 60.0

Fields = dict[str, Any]


class PickServices:
    """Serves requests in every lifecycle state. A response without success has an error code and a reason."""

    def __init__(self, node: Node) -> None:
        self.picker: Picker | None = None
        self.transforms: TransformBuffer | None = None
        """The camera subscriber's buffer, or None while the detector is not active."""
        self._store: MapStore | None = None
        self._last_request = Request()
        self._granted_requests: dict[str, Request] = {}
        """The last request with an offer, of each named arm that may still have a reservation."""
        self._peeked_offer: Offer | Refusal | None = None
        self._peeked_s = self._map_rejected_s = -np.inf
        self._obstacle_times_s: dict[str, float] = {}
        self._camera_clock_offset_ns = self._next_id = self._rejected_map_count = 0
        self._obstacle_publisher = node.create_publisher(PointCloud2, "obstacles", 5)
        for service_type, name, handler in (
            (NextFruit, "next_fruit", self._handle_next_fruit),
            (ReportPick, "report_pick", self._handle_report_pick),
            (ListFruit, "list_fruit", self._handle_list_fruit),
            (MapFile, "save_map", self._handle_save_map),
            (MapFile, "load_map", self._handle_load_map),
            (ClearMap, "clear_map", self._handle_clear_map),
        ):
            node.create_service(service_type, name, partial(_serve_request, handler))

    def set_tracker(self, tracker: Tracker | None) -> None:
        """Offer the fruit of `tracker`. A new tracker's ids start from the wall clock, above earlier ids."""
        if tracker is not (self.picker.tracker if self.picker else None):
            if self.picker is not None:
                self._save_map_file()
                self._next_id = self.picker.tracker.next_id + IDS_PER_RUN
            if tracker is not None:
                tracker.next_id = max(int(time()), self._next_id // IDS_PER_RUN) * IDS_PER_RUN + 1
            previous, self.picker, self._store = self.picker, Picker(tracker) if tracker else None, None
            if previous and self.picker:
                self.picker.adopt_reservations(previous)
            self._last_request, self._peeked_s, self._rejected_map_count = Request(), -np.inf, 0
        if self.picker is None or not (map_file := self.picker.tracker.settings.map_file):
            self._store = None
        elif self._store is None or self._store.path != Path(map_file).expanduser():
            self._store = MapStore(self.picker, Path(map_file).expanduser())

    def update_clock(self, stamp_ns: int) -> None:
        """Set the current time to an image's `stamp_ns`, so that ages use the camera's or the bag's clock."""
        self._camera_clock_offset_ns = stamp_ns - monotonic_ns()

    def save_map_if_due(self) -> None:
        """Save `map_file` periodically. Call it after each frame is tracked."""
        if store := self._store:
            store.save_if_due()

    def publish_obstacles(self, camera_name: str, messages: SynchronizedMessages) -> None:
        """Publish `obstacles` if it is due. Call it after the frame of `messages` is tracked.

        The cloud is in the camera's frame, since an octomap casts rays from its origin.
        """
        picker = self.picker
        is_due = monotonic() - self._obstacle_times_s.get(camera_name, -np.inf) > DENSE_DEPTH_PERIOD_S
        if not (picker and is_due and self._obstacle_publisher.get_subscription_count()):
            return
        self._obstacle_times_s[camera_name] = monotonic()
        if (points := picker.tracker.compute_obstacles(camera_name)) is not None:
            points = (points - messages.pose[:3, 3]) @ messages.pose[:3, :3]
            self._obstacle_publisher.publish(
                create_point_cloud(
                    create_ros_message, messages.stamp_ns, get_frame_id(messages.image), points
                )
            )

    def get_warnings(self) -> dict[str, str]:
        """Return the current problems of the pick state by key, for /diagnostics."""
        if (picker := self.picker) is None:
            return {}
        warnings = {}
        if (store := self._store) and (error := store.load_error or store.save_error):
            warnings["map file"] = error
        if picker.tracker.rejected_map_count > self._rejected_map_count:
            self._rejected_map_count, self._map_rejected_s = picker.tracker.rejected_map_count, monotonic()
        if monotonic() - self._map_rejected_s < REJECTION_WARNING_S:
            warnings["map rejected"] = (
                f"The loaded map does not match the observed fruit, as after a reset of "
                f"'{picker.tracker.frame_id}'. Its tracks were discarded."
            )
        if overdue_arms := picker.get_overdue_arms(self._get_now_ns()):
            names = ", ".join(f"fruit {fruit_id} (arm '{arm}')" for fruit_id, arm in overdue_arms.items())
            warnings["overdue"] = f"No report within hold_time for {names}. Call report_pick to release."
        return warnings

    def get_mapped_fruits(self) -> list[Fruit]:
        """Return the tracked fruit within max_range of a camera."""
        picker = self.picker
        return picker.tracker.get_fruits_in_range() if picker and picker.tracker.is_verified else []

    def get_obstacle_fruits(self) -> list[Fruit]:
        """Return the tracked fruit within max_range that no arm has reserved or carries."""
        picker = self.picker
        reserved_ids = picker.get_reserved_ids() if picker else set()
        return [fruit for fruit in self.get_mapped_fruits() if fruit.id not in reserved_ids]

    def peek_approach(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the (3,) pre-grasp and grasp positions that the last request would get, or None."""
        picker, offer = self.picker, self._peeked_offer
        has_used_depth = isinstance(offer, Offer) or (offer is not None and offer.exclusion_counts)
        if not has_used_depth or monotonic() - self._peeked_s > DENSE_DEPTH_PERIOD_S:
            offer = picker.peek_offer(self._last_request, self._get_now_ns()) if picker else None
            self._peeked_offer, self._peeked_s = offer, monotonic()
        return (offer.pre_grasp[:3, 3], offer.grasp[:3, 3]) if isinstance(offer, Offer) else None

    def peek_target(self) -> Fruit | None:
        """Return the fruit that `next_fruit` would give again, if exactly one named arm has a reservation."""
        if (picker := self.picker) is None or len(requests := self._get_reserving_requests(picker)) != 1:
            return None
        ((arm, request),) = requests.items()
        offer = picker.peek_offer(request, self._get_now_ns())
        # A concurrent report makes the offer that of another fruit.
        return (
            offer.fruit if isinstance(offer, Offer) and offer.fruit.id == picker.get_target_id(arm) else None
        )

    def _get_reserving_requests(self, picker: Picker) -> dict[str, Request]:
        return {arm: request for arm, request in self._granted_requests.items() if picker.get_target_id(arm)}

    def _get_now_ns(self) -> int:
        return monotonic_ns() + self._camera_clock_offset_ns

    def _require_picker(self) -> Picker:
        if self.picker is None:
            raise NotReadyError(
                "nothing is tracked: set target_frame, such as odom, and configure the detector"
            )
        return self.picker

    def _create_header(self) -> Header:
        tracker = self._require_picker().tracker
        return create_header(create_ros_message, tracker.stamp_ns or 0, tracker.frame_id)

    def _save_map_file(self) -> None:
        if self._store is not None:
            self._store.save()

    def _resolve_path(self, path: str) -> Path:
        if not (path := path or self._require_picker().tracker.settings.map_file):
            raise InputError("path is empty and map_file is not set: give the path of a map file")
        return Path(path).expanduser()

    def _find_store(self, path: Path) -> MapStore | None:
        """Return the store if `path` is its file."""
        return self._store if self._store and realpath(self._store.path) == realpath(path) else None

    def _handle_next_fruit(self, message: NextFruit.Request) -> Fields:
        if self.transforms is None:
            raise NotReadyError("the detector is not active")
        picker = self._require_picker()
        request = convert_request(message, picker.tracker, self.transforms)
        self._last_request, self._peeked_s = request, -np.inf
        offer = picker.next_fruit(request, self._get_now_ns())
        if isinstance(offer, Refusal):
            return {"error_code": getattr(ErrorCode, offer.reason.name), "message": offer.message}
        self._granted_requests = self._get_reserving_requests(picker) | {request.arm: request}
        self._save_map_file()
        grasp, pre_grasp = (
            PoseStamped(header=self._create_header(), pose=create_pose_from_matrix(create_ros_message, pose))
            for pose in (offer.grasp, offer.pre_grasp)
        )
        return {
            "fruit": create_fruit_message(create_ros_message, offer.fruit),
            "grasp": grasp,
            "pre_grasp": pre_grasp,
            "clearance": offer.clearance,
            "predicted": offer.is_predicted,
        }

    def _handle_report_pick(self, message: ReportPick.Request) -> Fields:
        self._require_picker().report(message.id, message.outcome, self._get_now_ns(), message.arm)
        self._peeked_s = -np.inf
        self._save_map_file()
        return {}

    def _handle_list_fruit(self, _: ListFruit.Request) -> Fields:
        picker = self._require_picker()
        if not picker.tracker.is_verified:
            return {"error_code": ErrorCode.MAP_UNVERIFIED, "message": UNVERIFIED_MESSAGE}
        statuses = [
            FruitStatus(
                fruit=create_fruit_message(create_ros_message, fruit),
                state=int(state),
                arm=arm,
                failure_count=failure_count,
            )
            for fruit, state, arm, failure_count in picker.list_fruit(self._get_now_ns())
        ]
        return {"header": self._create_header(), "fruits": statuses}

    def _handle_save_map(self, message: MapFile.Request) -> Fields:
        path = self._resolve_path(message.path)
        if store := self._find_store(path):
            store.save()
            if error := store.load_error or store.save_error:
                raise MapFileError(error)
        else:
            save_map(self._require_picker(), path)
        return {}

    def _handle_load_map(self, message: MapFile.Request) -> Fields:
        path = self._resolve_path(message.path)
        load_map(self._require_picker(), path)
        if store := self._find_store(path):
            store.load_error = ""
        return {}

    def _handle_clear_map(self, _: ClearMap.Request) -> Fields:
        self._require_picker().clear_map()
        if self._store is not None:
            self._store.load_error = ""
        self._save_map_file()
        return {}


def _serve_request(handler: Callable[[Any], Fields], request: Any, response: Any) -> Any:
    """Return the response with the fields that `handler` returns, or with the code of its `InputError`."""
    try:
        fields = handler(request)
    except InputError as error:
        fields = {"error_code": get_error_code(error), "message": str(error)}
    return type(response)(success="error_code" not in fields, **fields)
