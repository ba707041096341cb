"""The manifest of benchmark files, and their verification and download.

`pooch.HTTPDownloader` does the transfer. `pooch.retrieve` is not used, because it cannot verify a file
without a checksum before moving it into place.
"""

import csv
import time
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import file_digest
from importlib.resources import files
from pathlib import Path

lazy import pooch

from ncore.core.errors import InputError
from ncore.runtime.paths import WriteError, write_atomically
from ncore.runtime.progress import Progress, scale_progress

_TIMEOUT_SECONDS = 20
_RETRY_DELAYS_SECONDS = (0.5, 2.0)  # one for each retry; judgement calls
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_CHUNK_BYTES = 1 << 16
_OLD_CORNELL_NOTE = "Until July 2022 Cornell's file held Texas's features and labels, as this one does."


@dataclass(frozen=True)
class RemoteFile:
    """`path` is relative to the data directory. A file whose `sha256` is None must be a zip archive."""

    path: str
    sha256: str | None
    url: str

    def is_valid(self, path: Path) -> bool:
        if self.sha256 is not None:
            return path.is_file() and _compute_checksum(path) == self.sha256
        try:
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        except Exception:  # each decompressor raises its own exception types
            return False


@cache
def load_manifest() -> dict[str, list[RemoteFile]]:
    """Return the remote files of each benchmark graph."""
    return parse_manifest(files(__package__).joinpath("manifest.tsv").read_text("utf-8"))


def parse_manifest(text: str) -> dict[str, list[RemoteFile]]:
    files_by_dataset: dict[str, list[RemoteFile]] = {}
    for row in csv.DictReader(text.splitlines(), delimiter="\t"):
        checksum = None if row["sha256"] == "-" else row["sha256"]
        files_by_dataset.setdefault(row["dataset"], []).append(RemoteFile(row["path"], checksum, row["url"]))
    return files_by_dataset


def fetch_dataset(name: str, directory: Path, progress: Progress) -> None:
    """Download those files of the graph `name` that are missing from `directory` or invalid."""
    fetch_files(name, load_manifest()[name], directory, progress)


def fetch_files(name: str, remote_files: Sequence[RemoteFile], directory: Path, progress: Progress) -> None:
    missing_files = [file for file in remote_files if not file.is_valid(directory / file.path)]
    for index, file in enumerate(missing_files):
        file_progress = scale_progress(progress, index / len(missing_files), (index + 1) / len(missing_files))
        progress_bar = _ProgressBar(
            file_progress, f"Downloading {name}, file {index + 1} of {len(missing_files)}"
        )
        try:
            _download_with_retries(file, directory / file.path, progress_bar)
        except (OSError, ValueError) as error:
            raise InputError(
                _format_failure(name, directory, missing_files[index:], _describe_error(error))
            ) from error


@dataclass
class _ProgressBar:
    """An adapter from pooch's progress bar protocol to a Progress callback."""

    progress: Progress
    step: str
    total: int = 0
    received: int = 0

    def update(self, count: int) -> None:
        self.received += count
        self.progress(min(self.received / self.total, 1) if self.total else 0, self.step)

    def reset(self) -> None:
        self.received = 0

    def close(self) -> None:
        """Do nothing. pooch requires this method."""


def _download_with_retries(file: RemoteFile, target: Path, progress_bar: _ProgressBar) -> None:
    """Retry after a connection failure, a corrupt response or one of _TRANSIENT_STATUSES."""
    for delay in _RETRY_DELAYS_SECONDS:
        try:
            return _download_file(file, target, progress_bar)
        except WriteError:
            raise
        except (OSError, ValueError) as error:
            response = getattr(error, "response", None)
            if response is not None and response.status_code not in _TRANSIENT_STATUSES:
                raise
        time.sleep(delay)
    return _download_file(file, target, progress_bar)


def _download_file(file: RemoteFile, target: Path, progress_bar: _ProgressBar) -> None:
    progress_bar.reset()
    progress_bar.update(0)
    downloader = pooch.HTTPDownloader(progress_bar, _CHUNK_BYTES, timeout=_TIMEOUT_SECONDS)
    with write_atomically(target) as temporary_path:
        downloader(file.url, str(temporary_path), None)
        if not file.is_valid(temporary_path):
            raise ValueError(f"{target.name} is damaged")


def _describe_error(error: OSError | ValueError) -> str:
    if isinstance(error, WriteError):
        return f"{error.filename} cannot be written ({error.strerror})"
    if isinstance(error, ValueError):
        return "the response is not the expected file"
    response = getattr(error, "response", None)  # the exceptions of `requests` are OSErrors
    return "the connection failed" if response is None else f"the server answered {response.status_code}"


def _format_failure(name: str, directory: Path, missing_files: Sequence[RemoteFile], cause: str) -> str:
    lines = [f"Could not download {name}: {cause}."]
    for file in missing_files:
        path = directory / file.path
        if path.is_file():
            lines.append(f"{path} is there, but fails its checksum.")
            if name == "cornell" and _compute_checksum(path) in [
                texas.sha256 for texas in load_manifest()["texas"]
            ]:
                lines.append(_OLD_CORNELL_NOTE)
    lines.append(f"Try again, or save these files under {directory} (NCORE_DATA sets another directory):")
    lines += [f"  {file.path}  from  {file.url}" for file in missing_files]
    return "\n".join(lines)


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return file_digest(stream, "sha256").hexdigest()
