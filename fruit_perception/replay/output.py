"""Manages a replay's output directory: results appear atomically, and only `--overwrite` replaces them."""

import hashlib
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp

import filelock
import yaml

from fruit_perception.config import list_unused_settings
from fruit_perception.crop import Crop, find_crop_file
from fruit_perception.errors import InputError
from fruit_perception.replay.settings import CONFIG_VERSION, ReplaySettings
from fruit_perception.replay.summary import SUMMARY_FILE, read_summary
from fruit_perception.version import VERSION

# In the order in which they are moved into place. The summary is last, and so marks a completed replay.
RESULT_NAMES = (
    "observations.csv",
    "fruits.csv",
    "row_yield.csv",
    "config.yaml",
    "results.mcap",
    "report.html",
    "overlays",
    SUMMARY_FILE,
)
_FILE_SETTINGS = ("crop", "model", "calibration", "right_calibration", "depth_calibration")
_STAGING_PREFIX, _COMMIT_MARKER, _LOCK_FILE = ".partial-", ".moving", ".replay.lock"
_OVERLAY_NAME_PATTERN = re.compile(r"\d+_-?\d+\.jpg|\.DS_Store|Thumbs\.db")
_HASHED_END_BYTES = 1 << 16
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_CODE_SUFFIXES = (".py", ".j2", ".msg")


def _get_file_settings(settings: ReplaySettings) -> dict[str, Path]:
    """Return the settings that may name a file, those of each camera included."""
    values = settings.to_dict().items()
    return {
        key: Path(value).expanduser() for key, value in values if key.rpartition(".")[2] in _FILE_SETTINGS
    }


def resolve_paths(settings: ReplaySettings) -> ReplaySettings:
    """Return `settings` with absolute file paths."""
    paths = _get_file_settings(settings)
    return settings.replace(**{name: str(path.resolve()) for name, path in paths.items() if path.is_file()})


def serialize_config(settings: ReplaySettings) -> str:
    """Return `settings` as the YAML that `--config` reads."""
    unused = list_unused_settings(settings.detection.method)
    values = {name: value for name, value in settings.to_dict().items() if name not in unused}
    values["version"] = CONFIG_VERSION
    return yaml.safe_dump(values, sort_keys=True, allow_unicode=True)


def compute_fingerprint(
    bag_files: Iterable[Path], time_range_ns: tuple[int, int], settings: ReplaySettings, crop: Crop
) -> str:
    """Return a SHA-256 hash of all inputs that determine the results of a replay.

    Of `bag_files`, only the size and the first and last 64 KiB are hashed.
    The package's code is hashed too, since an install from git changes it under the same version number.
    """
    digest = hashlib.sha256(
        f"{VERSION}{time_range_ns}{settings.replace(threads=0).to_dict()}".encode(errors="replace")
    )
    for path in (
        *sorted(path for path in _PACKAGE_DIRECTORY.rglob("*") if path.suffix in _CODE_SUFFIXES),
        find_crop_file(settings.detection.crop),
        crop.models.get(settings.detection.method, Path()),
        *_get_file_settings(settings).values(),
    ):
        if path.is_file():
            digest.update(hashlib.sha256(path.read_bytes()).digest())
    for path in bag_files:
        with path.open("rb") as file:
            size = path.stat().st_size
            digest.update(b"%d" % size + file.read(_HASHED_END_BYTES))
            file.seek(max(size - _HASHED_END_BYTES, 0))
            digest.update(file.read())
    return digest.hexdigest()


def has_all_results(directory: Path) -> bool:
    """Return whether `directory` has all the files that every replay writes."""
    return all((directory / name).exists() for name in RESULT_NAMES if name != "overlays")


def check_output_directory(directory: Path, overwrite: bool) -> None:
    """Raise an `InputError` if results would replace files in `directory`.

    With `overwrite`, the results of an earlier replay may be replaced. Other files never are.
    """
    existing_names = [name for name in RESULT_NAMES if (directory / name).exists()]
    was_interrupted = SUMMARY_FILE not in existing_names and (directory / _COMMIT_MARKER).exists()
    unrelated_names = (
        [] if was_interrupted or "fingerprint" in (read_summary(directory) or ()) else list(existing_names)
    )
    unrelated_names += [
        f"overlays/{path.name}"
        for path in directory.glob("overlays/*")
        if not _OVERLAY_NAME_PATTERN.fullmatch(path.name)
    ]
    if unrelated_names:
        raise InputError(
            f"{directory} already has {', '.join(unrelated_names[:7])}, which no completed replay wrote: "
            "choose another --output, or move them away"
        )
    if existing_names and not (was_interrupted or overwrite):
        raise InputError(
            f"{directory} already has {', '.join(existing_names)}, from another bag or other settings, "
            "or from another version of the package, crop file or model: "
            "choose another --output, or add --overwrite"
        )


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and lock it against other replays. A new one is removed again if it stays empty."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file: --output should be a directory")
    is_new = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / _LOCK_FILE)  # the operating system releases it if the process dies
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(
            f"another replay is writing to {directory}: wait for it, or choose another --output"
        ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot unlink an open file; filelock does so there
            (directory / _LOCK_FILE).unlink()
        lock.release()
        if is_new:
            with suppress(OSError):
                directory.rmdir()  # succeeds only if it is empty


@contextmanager
def stage_results(directory: Path) -> Iterator[Path]:
    """Yield a hidden staging directory, whose files move into the locked `directory` on success."""
    staging_directory = Path(mkdtemp(prefix=_STAGING_PREFIX, dir=directory))
    try:
        yield staging_directory
        _commit_results(staging_directory, directory)
        for stale_directory in directory.glob(f"{_STAGING_PREFIX}*"):
            shutil.rmtree(stale_directory, ignore_errors=True)
    except OSError as error:
        raise InputError(f"cannot write the results to {directory}: {error}") from None
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _commit_results(staging_directory: Path, directory: Path) -> None:
    """Replace the old results with the staged ones. Roll back on any exception."""
    moves = [(directory / name, staging_directory / f"old {name}") for name in reversed(RESULT_NAMES)]
    moves += [(staging_directory / name, directory / name) for name in RESULT_NAMES]
    (directory / _COMMIT_MARKER).touch()  # if the process is killed, the next run may replace the files
    with ExitStack() as rollback:
        rollback.callback((directory / _COMMIT_MARKER).unlink)
        for source, target in moves:
            if source.exists():
                rollback.callback(source.replace(target).replace, source)
        rollback.pop_all()
    (directory / _COMMIT_MARKER).unlink()
