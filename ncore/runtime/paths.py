"""ncore's directories, and atomic file writes. A directory is created on the first write to it."""

import atexit
import errno
import os
import platform
import secrets
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
lazy import psutil

from ncore.core.errors import InputError

_STALE_FILE_SECONDS = 24 * 3600  # the age at which any temporary file is deleted; a judgement call


class WriteError(OSError, InputError):
    """A file cannot be written. `filename` is the caller's path, never a temporary one."""

    def __str__(self) -> str:
        may_be_locked = self.errno == errno.EACCES and os.path.isfile(self.filename)
        hint = " If another program has it open, close it." if may_be_locked else ""
        return f"Cannot write {self.filename}: {self.strerror}.{hint}"


def get_cache_directory() -> Path:
    """Return the directory for files that can be recomputed. NCORE_CACHE overrides it."""
    return _resolve_directory("NCORE_CACHE", platformdirs.user_cache_path("ncore", appauthor=False))


def get_data_directory() -> Path:
    """Return the directory for downloaded benchmark files. NCORE_DATA overrides it."""
    return _resolve_directory("NCORE_DATA", get_cache_directory() / "data")


def get_home_directory() -> Path:
    """Return the directory for files that the user saves. NCORE_HOME overrides it."""
    return _resolve_directory("NCORE_HOME", platformdirs.user_data_path("ncore", appauthor=False))


@contextmanager
def name_write_errors(path: Path | str) -> Iterator[None]:
    """Convert an error from the operating system inside the block to a WriteError for `path`."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # not from the operating system: a failed HTTP request, for example
            raise
        raise WriteError(error.errno, error.strerror, str(path)) from error


@contextmanager
def write_atomically(path: Path | str, *, sync: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds.

    It has the suffix of `path`, for writers that infer the format from it. A replaced file keeps its mode.
    With `sync`, the content is on disk before the rename, so a power failure cannot leave a truncated file.
    """
    with name_write_errors(path):
        target = Path(path).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        host_prefix = f".partial-{zlib.crc32(platform.node().encode()):08x}"
        _remove_stale_files(target.parent, host_prefix)
        temporary_path = target.with_name(f"{host_prefix}{secrets.token_hex(4)}-{os.getpid()}{target.suffix}")
        try:
            if target.exists():
                temporary_path.touch(0o600)  # private until it gets the old file's mode
            yield temporary_path
            if sync:
                with temporary_path.open("r+b") as stream:  # Windows syncs only a writable file
                    os.fsync(stream.fileno())
            with suppress(OSError):  # there is no old file, or the file system has no modes
                shutil.copymode(target, temporary_path)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def write_file(path: Path | str, content: bytes) -> None:
    """Write `content` to `path` atomically. It takes bytes, so that no platform translates line ends."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def move_kernel_cache() -> None:
    """Point numba's cache at ncore's cache directory, or at a temporary one if that is read-only."""
    directory = get_cache_directory() / "kernels"
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK):
        directory = Path(tempfile.mkdtemp(prefix="ncore-kernels-"))
        atexit.register(shutil.rmtree, directory, ignore_errors=True)
    os.environ["NUMBA_CACHE_DIR"] = str(directory)
    if numba := sys.modules.get("numba"):
        numba.config.reload_config()


def _remove_stale_files(directory: Path, host_prefix: str) -> None:
    """Delete temporary files whose process on this host has exited, or that exceed _STALE_FILE_SECONDS."""
    for temporary_path in directory.glob(".partial-" + "[0-9a-f]" * 16 + "*"):
        with suppress(OSError, ValueError):
            is_orphaned = temporary_path.name.startswith(host_prefix) and not psutil.pid_exists(
                int(temporary_path.stem.split("-")[2])
            )
            if is_orphaned or time.time() - temporary_path.stat().st_mtime > _STALE_FILE_SECONDS:
                temporary_path.unlink()


def _resolve_directory(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()
