"""Reading and writing model files: JSON and numeric arrays, without pickles.

Reading follows the fields' type annotations. A file can therefore build only the classes in `STORED_TYPES`,
each only where it belongs, and their `__post_init__` methods validate the values.
"""

import io
from collections.abc import Mapping
from os import PathLike
from types import NoneType, UnionType
from typing import Any, TypeAliasType, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd
import pyarrow as pa

from ncore.core.release import VERSION
from ncore.data.archive import Archive, ArchiveFormat
from ncore.nodes.model import ModelState
from ncore.nodes.model.format_names import OPTIONAL_KEYS, STORED_TYPES

MODEL_FORMAT = ArchiveFormat("model", 4)
_DOCUMENT_NAME = "model.json"
_TYPE_KEY = "type"


def write_model(model: ModelState, target: str | PathLike[str] | io.BytesIO) -> None:
    arrays: dict[str, np.ndarray] = {}
    document = _encode_fields(ModelState, model, arrays)
    MODEL_FORMAT.write(target, {"ncore": VERSION}, arrays, {_DOCUMENT_NAME: document})


def serialize_model(model: ModelState) -> bytes:
    buffer = io.BytesIO()
    write_model(model, buffer)
    return buffer.getvalue()


def read_model[M: ModelState](model_class: type[M], source: str | PathLike[str] | bytes, name: str) -> M:
    with MODEL_FORMAT.open(source, name) as archive:
        return model_class(**_decode_fields(ModelState, archive.read_json(_DOCUMENT_NAME), archive))


def _encode_fields(cls: type, value: Any, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    stored_type = STORED_TYPES[cls]
    encoded = {key: _encode_value(getattr(value, field), arrays) for field, key in stored_type.keys.items()}
    return {_TYPE_KEY: stored_type.name} | encoded


def _encode_value(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Convert `value` to JSON. Each array is added to `arrays`, and replaced by its name there."""
    if isinstance(value, np.ndarray):
        arrays[name := f"array {len(arrays)}"] = value
        return name
    if isinstance(value, pd.Index):
        texts = pa.chunked_array(pa.array(value, pa.large_string()).cast(pa.large_string())).combine_chunks()
        _, offset_buffer, text = texts.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset : texts.offset + len(texts) + 1]
        return _encode_value([offsets, np.frombuffer(text, np.uint8)], arrays)
    if type(value) in STORED_TYPES:
        return _encode_fields(type(value), value, arrays)
    if isinstance(value, Mapping):
        return {key: _encode_value(item, arrays) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encode_value(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode_fields(cls: type, stored: Mapping[str, Any], archive: Archive) -> dict[str, Any]:
    stored_type, annotations = STORED_TYPES[cls], get_type_hints(cls)
    return {
        field: _decode_value(annotations[field], stored[key], archive)
        for field, key in stored_type.keys.items()
        if key in stored or (stored_type.name, key) not in OPTIONAL_KEYS
    }


def _decode_value(annotation: Any, stored: Any, archive: Archive) -> Any:
    """Convert the JSON value `stored` to the type `annotation`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is Any:
        return stored
    if isinstance(annotation, TypeAliasType):
        return _decode_value(annotation.__value__, stored, archive)
    if origin is UnionType:
        (value_type,) = set(arguments) - {NoneType}
        return None if stored is None else _decode_value(value_type, stored, archive)
    if np.ndarray in (annotation, origin):
        return archive.read_array(stored)
    if annotation is pd.Index:
        offsets, text = map(archive.read_array, stored)
        texts = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
        texts.validate(full=True)
        return pd.Index(texts.to_pandas()).astype(str)
    if origin in (dict, Mapping):
        return {key: _decode_value(arguments[1], item, archive) for key, item in stored.items()}
    if origin is tuple:
        item_types = [arguments[0]] * len(stored) if arguments[-1] is ... else arguments
        return tuple(_decode_value(*pair, archive) for pair in zip(item_types, stored, strict=True))
    if annotation in (bool, int, float, str):
        if not isinstance(stored, int | float if annotation is float else annotation):
            raise TypeError(f"{stored!r:.40} should be of type {annotation.__name__}")
        return stored
    subclasses = {entry.name: cls for cls, entry in STORED_TYPES.items() if annotation in cls.__mro__}
    cls = subclasses[stored[_TYPE_KEY]]
    return cls(**_decode_fields(cls, stored, archive))
