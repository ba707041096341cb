"""The model file's names are complete, and independent of the Python names."""

import io
import json
import zipfile
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import TypeAliasType, get_args, get_type_hints

import pytest

import ncore
from ncore.nodes.model import ModelState
from ncore.nodes.model.format_names import OPTIONAL_KEYS, STORED_TYPES

RELEASED = Path(__file__).parents[1] / "data/released"


def list_field_names(cls):
    return [field.name for field in fields(cls)] if is_dataclass(cls) else list(getattr(cls, "_fields", ()))


def collect_stored_classes(annotation, visited):
    """Add to `visited` every ncore class that a value of type `annotation` can contain."""
    if isinstance(annotation, TypeAliasType):
        collect_stored_classes(annotation.__value__, visited)
    for argument in get_args(annotation):
        collect_stored_classes(argument, visited)
    if isinstance(annotation, type) and annotation.__module__.startswith("ncore"):
        if annotation in visited or annotation is ncore.Model:
            return
        visited.add(annotation)
        field_types = [get_type_hints(annotation)[name] for name in list_field_names(annotation)]
        for related in (*field_types, *annotation.__subclasses__()):
            collect_stored_classes(related, visited)


def read_document(content):
    document = json.loads(zipfile.ZipFile(io.BytesIO(content)).read("model.json"))
    del document["schema"]  # JSON values, which the reader migrates
    return document


def collect_keys(value):
    """Return the (type name, key) pairs in a JSON value."""
    if isinstance(value, dict):
        return {(value.get("type"), key) for key in value} | collect_keys(list(value.values()))
    return set().union(*map(collect_keys, value)) if isinstance(value, list) else set()


def test_every_stored_class_has_a_format_name():
    classes = set()
    collect_stored_classes(ModelState, classes)
    assert {cls for cls in classes if not cls.__subclasses__()} | {ModelState} == set(STORED_TYPES)
    assert len({entry.name for entry in STORED_TYPES.values()}) == len(STORED_TYPES)


@pytest.mark.parametrize("cls", STORED_TYPES)
def test_every_stored_field_has_a_distinct_key(cls):
    keys = STORED_TYPES[cls].keys
    assert sorted(keys) == sorted(list_field_names(cls))
    assert len({"type", *keys.values()}) == len(keys) + 1


@pytest.mark.parametrize("name", ["paper-v2", "refiner-v2", "tables-v2"])
def test_saving_a_released_model_keeps_its_names_and_adds_only_optional_keys(name):
    content = (RELEASED / f"{name}.ncore-model").read_bytes()
    saved = ncore.load_model(content).to_bytes()
    saved_keys, released_keys = (collect_keys(read_document(file)) for file in (saved, content))
    assert released_keys <= saved_keys <= released_keys | OPTIONAL_KEYS
