"""Checks of a command's output files, which run before any fit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ncore.core.errors import InputError
lazy from ncore.io.schema import load_schema
lazy from ncore.io.sources import list_source_files
lazy from ncore.runtime.paths import name_write_errors


def check_outputs(outputs: Iterable[Path | None], source: Sequence[str] = ()) -> None:
    """Raise InputError if an output is not writable, is repeated, or is a file that `source` reads.

    `source` holds command-line arguments. The file system decides whether two paths are the same file, so
    links and case-insensitive names are covered.
    """
    with ExitStack() as stack:

        @cache
        def create_probe_directory(parent: Path) -> Path:
            return Path(stack.enter_context(TemporaryDirectory(prefix=".ncore-", dir=parent)))

        for path in filter(None, outputs):
            with name_write_errors(path):
                target = path.resolve()
                if target.is_dir():
                    raise InputError(f"{path} is a directory. Name a file to write.")
                if target.exists():
                    if input_path := next(filter(target.samefile, _list_input_files(source)), None):
                        raise InputError(
                            f"Writing to {path} would overwrite an input, {input_path}. Choose a new name."
                        )
                    target.open("r+b").close()  # fails if it is read-only, or locked by Excel on Windows
                # Creating the same relative path in an empty directory also tests that the name is valid.
                parent = next(directory for directory in target.parents if directory.exists())
                probe = create_probe_directory(parent) / target.relative_to(parent)
                if probe.exists():
                    raise InputError(f"Writing to {path} would overwrite another output. Choose a new name.")
                probe.parent.mkdir(parents=True, exist_ok=True)
                probe.touch()


def _list_input_files(source: Sequence[str]) -> Iterator[Path]:
    """Yield the existing files that the arguments name: directly, in a directory, or through a schema."""
    for argument in source:
        for text in filter(None, (argument, argument.partition("=")[2])):
            paths = [text]
            if text.lower().endswith(".toml"):
                with suppress(InputError):  # the argument may be an option's value, and no schema
                    paths += [path for table in load_schema(text).tables.values() for path in table.paths]
            yield from (file for path in paths for file in list_source_files(path))
