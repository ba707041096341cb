"""The container format of ncore's files: an uncompressed zip of JSON and little-endian arrays, no pickles."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ncore.core.errors import InputError
from ncore.runtime.paths import write_atomically

# The exceptions that zipfile, json, NumPy and SciPy raise when the content does not match the header.
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    EOFError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    OverflowError,
)


@dataclass(frozen=True)
class Archive:
    """An open file. `header` has the keys that were written, `version`, and each array's dtype and shape."""

    header: dict[str, Any]
    zip_file: zipfile.ZipFile

    def read_json(self, name: str) -> Any:
        return json.loads(self.zip_file.read(name))

    def read_array(self, name: str) -> np.ndarray:
        """Return the member `name` as a writable numeric or boolean array."""
        dtype, shape = self.header["arrays"][name]
        if np.dtype(dtype).kind not in "biuf":
            raise ValueError(f"{name} does not hold numbers")
        return np.frombuffer(self.zip_file.read(name), dtype).reshape(shape).copy()


@dataclass(frozen=True)
class ArchiveFormat:
    """A file type and its latest version, such as `ArchiveFormat("graph", 2)`."""

    content_type: str
    version: int

    @property
    def header_name(self) -> str:
        return f"ncore-{self.content_type}.json"

    def write(
        self,
        target: str | PathLike[str] | io.BytesIO,
        header: Mapping[str, Any],
        arrays: Mapping[str, np.ndarray],
        documents: Mapping[str, Any] | None = None,
    ) -> None:
        """Write the file atomically. `documents` are JSON values that get zip members of their own."""
        little_endian = {
            name: np.asarray(array, array.dtype.newbyteorder("<")) for name, array in arrays.items()
        }
        index = {name: [array.dtype.str, array.shape] for name, array in little_endian.items()}
        json_members = {
            self.header_name: {**header, "version": self.version, "arrays": index},
            **(documents or {}),
        }

        def write_members(file: Path | io.BytesIO) -> None:
            with zipfile.ZipFile(file, "w") as zip_file:
                for name, value in json_members.items():
                    zip_file.writestr(name, json.dumps(value))
                for name, array in little_endian.items():
                    zip_file.writestr(name, array.tobytes())

        if isinstance(target, io.BytesIO):
            write_members(target)
        else:
            with write_atomically(Path(target)) as temporary_path:
                write_members(temporary_path)

    @contextmanager
    def open(self, source: str | PathLike[str] | bytes, name: str = "The file") -> Iterator[Archive]:
        """Open `source`, which is a path or the content of a file called `name`.

        One of _CORRUPTION_ERRORS inside the `with` block is converted to an InputError.
        """
        name = name if isinstance(source, bytes) else Path(source).name
        try:
            with zipfile.ZipFile(io.BytesIO(source) if isinstance(source, bytes) else source) as zip_file:
                yield Archive(self._read_header(zip_file, name), zip_file)
        except InputError:
            raise
        except OSError as error:
            location = name if isinstance(source, bytes) else source
            raise InputError(f"Cannot read {location}: {error.strerror}.") from error
        except _CORRUPTION_ERRORS as error:
            raise InputError(
                f"{name} is truncated, damaged or not a saved ncore {self.content_type} ({error})."
            ) from error

    def has_signature(self, content: bytes) -> bool:
        """Return whether `content` is a zip file whose first member is this format's header."""
        return content.startswith(b"PK\x03\x04") and content.startswith(self.header_name.encode(), 30)

    def _read_header(self, zip_file: zipfile.ZipFile, name: str) -> dict[str, Any]:
        # Compression is rejected, so that no member can expand beyond the size of the file.
        is_compressed = any(member.compress_type != zipfile.ZIP_STORED for member in zip_file.infolist())
        if is_compressed or self.header_name not in zip_file.namelist():
            raise InputError(f"{name} is not a saved ncore {self.content_type}.")
        header = json.loads(zip_file.read(self.header_name))
        if header["version"] > self.version:
            raise InputError(
                f"{name} was saved by a newer ncore, in format {header['version']}; "
                f"this one reads format {self.version}. Upgrade ncore to open it."
            )
        return header
