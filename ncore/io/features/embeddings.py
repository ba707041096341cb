"""Text columns as vector features, from a pretrained text model."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from ncore.core.errors import InputError
from ncore.core.features import FeatureKind
from ncore.io.features.blocks import FeatureBlock
from ncore.io.limits import check_shape
from ncore.io.schema import Schema
from ncore.io.stored_schema import FittedState
from ncore.io.table import Table
from ncore.io.text import NULL_TOKENS, take_or_null
from ncore.nn.text_encoder import TextEmbedder, TextModel

MAX_EXCERPT_LENGTH = 100  # characters of a text that explanations quote and that saved models hold


def list_text_columns(schema: Schema) -> list[str]:
    """Return the columns that a text model would embed."""
    return [
        column
        for table in schema.select_tables("nodes").values()
        for column, type_name in table.columns.items()
        if type_name == "text" and column not in (table.label_column, table.title_column, *table.primary_key)
    ]


def open_text_model(schema: Schema, state: FittedState, embedder: TextEmbedder) -> TextModel | None:
    """Open the schema's text model. Record it in `state`, or check it against a fitted `state`."""
    if not schema.text_model:
        return None
    if state.is_fitted and not state.text_digest:
        raise InputError("text_model has no effect: the model was trained without a text model.")
    if not list_text_columns(schema):
        raise InputError(
            "text_model has no effect: no table of nodes has a text column. "
            "To read a column as text, set its type (--type COLUMN=text)."
        )
    is_same_name = state.is_fitted and schema.text_model == state.text_model
    model = embedder.open_model(schema.text_model, state.text_revision if is_same_name else "")
    if state.is_fitted and model.digest != state.text_digest:
        revision = f" at revision {state.text_revision}" * bool(state.text_revision)
        raise InputError(
            f"The model was trained with the text model {state.text_model!r}{revision}, "
            f"and {model.name!r} has other weights."
        )
    state.text_model, state.text_revision, state.text_digest = model.name, model.revision, model.digest
    return model


def embed_column(table: Table, name: str, model: TextModel, embedder: TextEmbedder) -> FeatureBlock:
    """Return the embedding of each cell of the column `name`. That of a blank cell is missing."""
    text = table.get_text(name).mask_tokens(NULL_TOKENS)
    used = np.flatnonzero(text.counts)
    # A column without text still needs the model's dimension.
    vectors = embedder.embed_texts(model, text.values.take(used).to_pylist() or [name], name)
    check_shape(table.name, len(table), vectors.shape[1])
    values = np.full((len(text.values) + 1, vectors.shape[1]), np.nan, np.float32)
    values[used] = vectors
    return FeatureBlock(
        "text",
        f"embedded in {vectors.shape[1]:,} dimensions",
        sp.csc_array(values[text.codes]),
        [f"{name} embedding {index}" for index in range(vectors.shape[1])],
        FeatureKind.VECTOR,
        name,
        excerpts=take_or_null(_shorten_texts(text.values), text.codes).fill_null(""),
    )


def _shorten_texts(texts: pa.Array) -> pa.Array:
    lines = pc.replace_substring_regex(texts, r"\s+", " ")
    return pc.replace_substring_regex(lines, rf"^(.{{{MAX_EXCERPT_LENGTH - 1}}}).{{2,}}$", r"\1…")
