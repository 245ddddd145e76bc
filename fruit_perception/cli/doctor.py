"""`fruit-perception doctor`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from fruit_perception.camera.settings import DiscoverySettings
from fruit_perception.cli.options import add_settings_options
from fruit_perception.config import Settings
from fruit_perception.consistency.settings import ConsistencySettings
from fruit_perception.detectors.registry import get_detection_fields
from fruit_perception.errors import InputError

DEFAULT_LIVE_DURATION_S = 5.0
_LEVEL_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}
_DETECTOR_FIELDS = {
    name: Settings.get_fields()[name]
    for name in (
        *get_detection_fields(),
        *ConsistencySettings.model_fields,
        "min_range",
        "max_range",
        "max_sway",
    )
}


def _split_settings(values: dict[str, Any], source: str) -> tuple[DiscoverySettings, dict[str, Any]]:
    """Return the camera's settings, and the values of the detector's."""
    camera_values = {name: value for name, value in values.items() if name not in _DETECTOR_FIELDS}
    detector_values = {name: value for name, value in values.items() if name in _DETECTOR_FIELDS}
    return DiscoverySettings.checked(camera_values, source), detector_values


@click.command()
@click.argument("bag", required=False, type=click.Path(path_type=Path))
@click.option(
    "--seconds",
    type=click.FloatRange(0.01, 1e6),
    help="How long to subscribe, or how much of the bag to read.  [default: 5 live; the whole bag]",
)
@add_settings_options(DiscoverySettings.model_fields | _DETECTOR_FIELDS, _split_settings)
def doctor(
    bag: Path | None, seconds: float | None, settings: tuple[DiscoverySettings, dict[str, Any]]
) -> None:
    """Diagnose the camera in a bag or on the live topics, and suggest fixes.

    On a bag it also runs the detector, compares the camera with odometry, and estimates calibration errors.
    It exits with 1 if it finds a fault, and with 0 if there are only warnings.
    """
    from fruit_perception.doctor.run import diagnose_bag, diagnose_live_source

    camera_settings, detector_values = settings
    if bag:
        findings = diagnose_bag(bag, camera_settings, seconds, detector_values)
    elif find_spec("rclpy"):
        from fruit_perception.nodes.live_source import open_live_topics

        with open_live_topics(seconds or DEFAULT_LIVE_DURATION_S) as source:
            findings = diagnose_live_source(source, camera_settings)
    else:
        raise InputError("live topics need ROS 2: source its setup file, or give a bag")
    for check, level, message in findings:
        click.echo(f"{click.style(level.ljust(7), fg=_LEVEL_COLOURS[level])}  {check:<13}  {message}")
    if fault_count := sum(finding.level == "fault" for finding in findings):
        raise click.ClickException(f"found {fault_count} fault{'s' * (fault_count > 1)}")
