"""Geometric primitives: unit shapes that are scaled, rotated and translated."""

from dataclasses import dataclass, fields

import numpy as np

# Kinds up to EGGPLANT are unit spheres. WOOD is a tube along z; the rest lie in the plane z = 0.
APPLE, COTTON, EGGPLANT, WOOD, LEAF, HEDGE, GROUND = range(7)


@dataclass(frozen=True, eq=False)
class Primitives:
    """N primitives in the world frame, in metres."""

    kind: np.ndarray
    """(N,) one of the constants above."""
    centre: np.ndarray
    """(N, 3)"""
    axes: np.ndarray
    """(N, 3, 3): the columns are the semi-axes."""
    colour: np.ndarray
    """(N, 3) red, green and blue in full light, from 0 to 255."""

    def __getitem__(self, rows: np.ndarray) -> "Primitives":
        return Primitives(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.kind)


def concatenate_primitives(*parts: Primitives) -> Primitives:
    """Concatenate the primitives of `parts`, in order."""
    return Primitives(
        *(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Primitives))
    )


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale (..., 3) `vectors` to unit length."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def create_primitives(
    kind: int,
    centre: np.ndarray,
    z: np.ndarray,
    x_hint: np.ndarray,
    semi_axes: np.ndarray,
    colour: np.ndarray,
) -> Primitives:
    """Create primitives with the local z axis along `z`, and the x axis nearest to `x_hint`.

    The array arguments broadcast to (N, 3).
    """
    centre, z, x_hint, semi_axes, colour = (
        part.astype(float) for part in np.broadcast_arrays(centre, z, x_hint, semi_axes, colour)
    )
    y = normalize_vectors(np.cross(z, x_hint))
    rotation = np.stack([np.cross(y, normalize_vectors(z)), y, normalize_vectors(z)], axis=-1)
    return Primitives(np.full(len(centre), kind), centre, rotation * semi_axes[:, None, :], colour)


def create_tubes(
    start: np.ndarray, end: np.ndarray, radius: np.ndarray | float, colour: np.ndarray
) -> Primitives:
    """Create WOOD tubes from (N, 3) `start` to `end`, slightly extended so that joints have no gap."""
    half_length = np.linalg.norm(end - start, axis=1) / 2
    semi_axes = np.stack(np.broadcast_arrays(radius, radius, half_length + 0.3 * radius), axis=1)
    return create_primitives(
        WOOD, (start + end) / 2, end - start, np.array([0.31, 0.9, 0.17]), semi_axes, colour
    )
