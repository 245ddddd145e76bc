"""The crop file: the appearance and size of one kind of fruit. A new crop needs a YAML file and no code."""

import colorsys
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, ValidationInfo, field_validator, model_validator

from fruit_perception.errors import InputError
from fruit_perception.util.format_version import check_format_version
from fruit_perception.util.records import Record, describe_unknown_name, parse_yaml, read_small_file

CROPS_DIRECTORY = Path(__file__).parent / "crops"
MODELS_DIRECTORY = Path(__file__).parent / "models"
SHIPPED_MODELS = {"fruit_net": MODELS_DIRECTORY / "apple.fruit_net.onnx"}
"""The models that generalise to any round, smooth fruit, by method."""
FORMAT_VERSION = 1
MAX_FRUIT_SIZE_M = 2

Rgb = tuple[int, int, int]
NAMED_COLOURS: dict[str, Rgb] = {
    "red": (175, 45, 50),
    "orange": (240, 130, 25),
    "yellow": (230, 205, 50),
    "green": (160, 185, 70),
    "blue": (60, 70, 130),
    "purple": (75, 35, 90),
    "pink": (235, 130, 160),
    "brown": (130, 90, 50),
    "black": (30, 28, 38),
    "white": (235, 235, 230),
}
"""The typical skin of a fruit of each colour."""
_HEX_COLOUR = "#[0-9a-fA-F]{6}"


def _parse_colour(value: object) -> str:
    """Normalise a colour name, '#rrggbb' or [red, green, blue] to a lower-case name or '#rrggbb'."""
    if isinstance(value, str):
        colour = value.strip().lower()
        if colour in NAMED_COLOURS or re.fullmatch(_HEX_COLOUR, colour):
            return colour
    elif isinstance(value, list | tuple) and len(value) == 3:
        if not all(re.fullmatch(r"\d{1,3}(\.\d+)?", str(channel)) for channel in value):
            raise ValueError(f"{list(value)!r:.60} should be three integers from 0 to 255")
        channels = [float(channel) for channel in value]
        if 0 < max(channels) <= 1:
            raise ValueError(f"{list(value)} is on a scale of 0 to 1: multiply each channel by 255")
        if max(channels) > 255 or not all(channel.is_integer() for channel in channels):
            raise ValueError(f"{list(value)} should be three integers from 0 to 255")
        return "#" + bytes(map(int, channels)).hex()
    raise ValueError(f"expected [red, green, blue], '#rrggbb' or one of {', '.join(NAMED_COLOURS)}")


Colour = Annotated[str, BeforeValidator(_parse_colour)]
"""A key of `NAMED_COLOURS`, or '#rrggbb'."""
Fraction = Annotated[float, Field(gt=0, le=1)]


def get_rgb(colour: Colour) -> Rgb:
    """Return the red, green and blue of `colour`, from 0 to 255."""
    red, green, blue = NAMED_COLOURS.get(colour) or bytes.fromhex(colour[1:])
    return red, green, blue


def is_near_white(colour: Colour) -> bool:
    """Return whether `colour` is bright and unsaturated, so that brightness and not hue identifies it."""
    _, saturation, value = colorsys.rgb_to_hsv(*get_rgb(colour))
    return saturation < 0.15 and value > 170


def is_near_red(colour: Colour) -> bool:
    """Return whether `colour` is saturated and within 15 degrees of the hue of red."""
    hue, saturation, _ = colorsys.rgb_to_hsv(*get_rgb(colour))
    return saturation > 0.5 and min(hue, 1 - hue) < 15 / 360


def _is_spherical(values: dict[str, Any]) -> bool:
    return values.get("shape") == "round" and bool(values.get("smooth"))


class Crop(Record):
    """The contents of one crop file."""

    version: Literal[1] = Field(1, description="Version of the file format.")
    name: str = Field(description="The crop's name; the file's name by default.")
    shape: Literal["round", "elongated"] = Field("round", description="Elongated fruit get a long axis.")
    smooth: bool = Field(
        True, description="False for a fruit with an irregular boundary, such as a cotton boll."
    )
    diameter: tuple[PositiveFloat, PositiveFloat] = Field(
        description="Minimum and maximum diameter, in metres."
    )
    length: tuple[PositiveFloat, PositiveFloat] | None = Field(
        None, description="Minimum and maximum length of an elongated fruit, in metres."
    )
    image_share: tuple[Fraction, Fraction] = Field(
        (0.02, 0.6),
        description="Minimum and maximum diameter as a fraction of the image's longer side, for photos.",
    )
    colour: Colour = Field(description="The fruit's colour: a name, '#rrggbb' or [red, green, blue].")
    remove_sky: bool | None = Field(
        None,
        validate_default=True,
        description="Mask the sky before segmenting by colour. By default true for near-white fruit.",
    )
    reject_bark: bool | None = Field(
        None,
        validate_default=True,
        description="Penalise round candidates that are brown and dark. By default true for red fruit.",
    )
    verify_scene: bool = Field(
        False,
        description="The colour methods report an image's fruit only if a shipped classifier confirms one.",
    )
    ripe_colour: Rgb | None = Field(None, description="The colour of a ripe fruit, written like `colour`.")
    min_ripeness: float = Field(0.0, ge=0, le=1, description="Minimum ripeness of a fruit that is picked.")
    method: str = Field(
        "",
        validate_default=True,
        description="The default detection method: fruit_net for round, smooth fruit, or else kmeans_hull.",
    )
    models: dict[str, Path] = Field(
        default_factory=dict,
        validate_default=True,
        description="Model file for each learned method, relative to the crop file.",
    )

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Accept the spelling `color`. Drop empty optional keys, and far_row_share of release 0.1.0."""
        optional_keys = {key for key, field in cls.model_fields.items() if not field.is_required()}
        values = {
            key: value
            for key, value in values.items()
            if key != "far_row_share" and not (value is None and key in optional_keys)
        }
        for alias, key in (("color", "colour"), ("ripe_color", "ripe_colour")):
            if alias in values:
                if key in values:
                    raise ValueError(f"both {alias} and {key} are set: remove one")
                values[key] = values.pop(alias)
        return values

    @field_validator("ripe_colour", mode="before")
    @classmethod
    def _parse_ripe_colour(cls, value: object) -> Rgb | None:
        return None if value is None else get_rgb(_parse_colour(value))

    @field_validator("remove_sky", "reject_bark")
    @classmethod
    def _derive_default(cls, value: bool | None, info: ValidationInfo) -> bool | None:
        if value is not None or "colour" not in info.data:
            return value
        predicate = is_near_white if info.field_name == "remove_sky" else is_near_red
        return predicate(info.data["colour"])

    @field_validator("shape", mode="before")
    @classmethod
    def _normalize_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("method")
    @classmethod
    def _derive_method(cls, method: str, info: ValidationInfo) -> str:
        return method or ("fruit_net" if _is_spherical(info.data) else "kmeans_hull")

    @field_validator("models")
    @classmethod
    def _add_shipped_models(cls, models: dict[str, Path], info: ValidationInfo) -> dict[str, Path]:
        return SHIPPED_MODELS | models if _is_spherical(info.data) else models

    @model_validator(mode="after")
    def _check_ranges(self) -> "Crop":
        for key in ("diameter", "length", "image_share"):
            bounds = getattr(self, key)
            if bounds and bounds[0] >= bounds[1]:
                raise ValueError(f"{key} should be [minimum, maximum], not {list(bounds)}")
            if bounds and bounds[1] > MAX_FRUIT_SIZE_M:
                raise ValueError(f"{key} is in metres, and {bounds[1]:g} is too large for a fruit")
        if self.shape == "elongated" and not self.length:
            raise ValueError("an elongated crop needs length: [minimum, maximum], in metres")
        is_boll = self.shape == "round" and is_near_white(self.colour)
        if self.verify_scene and not (self.is_spherical or is_boll):
            raise ValueError(
                "verify_scene needs a round, smooth crop, or a round white one, which is taken for cotton"
            )
        return self

    @property
    def is_spherical(self) -> bool:
        """Whether the fruit is round and smooth, so that its boundary consists of circular arcs."""
        return _is_spherical(vars(self))

    def get_shipped_model(self, method: str) -> Path | None:
        """Return the crop's model for `method` if this package ships it, or else the general one, if any."""
        path = self.models.get(method)
        is_shipped = path is not None and path.parent.resolve() == MODELS_DIRECTORY.resolve()
        return path if is_shipped else SHIPPED_MODELS.get(method)

    def compute_radius_range(self, shape: tuple[int, ...]) -> tuple[float, float]:
        """Return the minimum and maximum radius in pixels, for an image of `shape` without depth."""
        longer_side = max(shape[:2])
        return self.image_share[0] * longer_side / 2, self.image_share[1] * longer_side / 2


def find_crop_file(name_or_path: str) -> Path:
    """Return the YAML file of the shipped crop `name_or_path`, or else `name_or_path` as a path."""
    shipped = {path.stem: path for path in CROPS_DIRECTORY.glob("*.yaml")}
    path = shipped.get(name_or_path, Path(name_or_path).expanduser())
    if not path.suffix and not path.is_file():
        raise InputError(
            describe_unknown_name("crop", name_or_path, shipped) + " (or give the path of a crop file)"
        )
    return path


def _read_crop_values(path: Path) -> dict[str, Any]:
    """Parse a crop file, and restore each unquoted #rrggbb colour, which YAML reads as a comment."""
    data = read_small_file(path)
    values = parse_yaml(data, str(path))
    ascii_text = data.replace(b"\0", b"").decode("ascii", "ignore")  # from UTF-8 or UTF-16
    for key, colour in re.findall(rf"^ *(\w*colou?r) *: +({_HEX_COLOUR})\b", ascii_text, re.MULTILINE):
        if key in values and values[key] is None:
            values[key] = colour
    return values


def load_crop(name_or_path: str) -> Crop:
    """Load a shipped crop by its name, or a user's crop by the path of its YAML file."""
    path = find_crop_file(name_or_path)
    values = _read_crop_values(path)
    version = values.pop("version", FORMAT_VERSION)
    check_format_version(int(version) if str(version).isdecimal() else version, FORMAT_VERSION, path)
    crop = Crop.checked({"name": path.stem, **values}, str(path))
    models = {method: path.parent / file.expanduser() for method, file in crop.models.items()}
    return crop.model_copy(update={"models": models})
