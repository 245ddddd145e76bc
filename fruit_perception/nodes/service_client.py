"""A non-blocking service client that recovers if the server dies before it responds."""

from collections import deque
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from rclpy.client import Client
from rclpy.node import Node

MAX_TRACKED_REQUESTS = 16


class AsyncServiceClient:
    """Sends a new request only after a response, or after `timeout_s`. Late responses are still delivered."""

    def __init__(self, node: Node, service_type: type, name: str, timeout_s: float = 2.0) -> None:
        self._client: Client = node.create_client(service_type, name)
        self._timeout_s = timeout_s
        self._futures: deque[Any] = deque()
        self._deadline_s = 0.0

    @property
    def is_pending(self) -> bool:
        """Whether the latest request has neither had its response handled nor timed out."""
        return monotonic() < self._deadline_s

    def send_request(self, request: Any, on_response: Callable[[Any], None]) -> None:
        """Send `request`, unless one is pending or the service is unavailable."""
        if self.is_pending or not self._client.service_is_ready():
            return
        if len(self._futures) == MAX_TRACKED_REQUESTS:
            self._client.remove_pending_request(self._futures.popleft())
        self._futures.append(self._client.call_async(request))
        self._futures[-1].add_done_callback(partial(self._handle_response, on_response))
        self._deadline_s = monotonic() + self._timeout_s

    def _handle_response(self, on_response: Callable[[Any], None], future: Any) -> None:
        # The executor may run other callbacks between the future's completion and this one.
        if future is self._futures[-1]:
            self._deadline_s = 0.0
        on_response(future.result())
