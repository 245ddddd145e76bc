"""Illumination models of the simulated orchard."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Light:
    """Sun direction, exposure, colour cast and one vertical shadow band, such as a robot arm casts."""

    gain: float = 1.0
    """Exposure gain of all channels."""
    cast: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """Gains of the red, green and blue channels."""
    sun: tuple[float, float, float] = (-0.4, -0.65, 0.65)
    """Direction toward the sun, in the world frame."""
    shadow_x: float | None = None
    """World x of the shadow's centre, in metres. None disables the shadow."""
    shadow_width: float = 0.5
    """In metres."""
    shadow_depth: float = 0.55
    """Fraction of the light that the shadow blocks."""


NOON = Light()
DUSK = Light(gain=0.55, cast=(1.25, 0.9, 0.7))
OVERCAST = Light(gain=0.7, cast=(0.8, 1.0, 1.25))
BLUE_CAST = Light(cast=(0.6, 1.1, 1.5))


def passing_shadow(seconds: float, start: float, duration: float = 0.5, x: float = 0.0) -> Light:
    """Return the light at time `seconds`: NOON, with a moving shadow.

    The shadow moves from `x` - 1 m to `x` + 1 m in the `duration` seconds after `start`.
    """
    progress = (seconds - start) / duration
    return Light(shadow_x=x - 1 + 2 * progress) if 0 <= progress <= 1 else NOON
