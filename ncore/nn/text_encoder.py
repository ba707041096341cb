"""Embedding texts with a pretrained sentence-transformers model. torch loads only when a model is opened."""

import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
lazy import torch
lazy from huggingface_hub import snapshot_download
lazy from sentence_transformers import SentenceTransformer
lazy from transformers.utils.logging import disable_progress_bar

from ncore.core.errors import InputError
from ncore.runtime.progress import Progress, ignore_progress
from ncore.runtime.threads import count_available_threads
lazy from ncore.nn.backend import limit_torch_threads, run_on_device

# Configuration, vocabulary and weights. Code and pickles are never downloaded.
_MODEL_FILES = ["*.json", "*.txt", "*.model", "*.safetensors"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*"]
_BATCH_SIZE = 64  # texts per forward pass and per progress report
_model_lock = threading.Lock()  # sessions share a loaded model, whose tokenizer is not thread-safe


@dataclass(frozen=True)
class SuggestedModel:
    name: str
    languages: str
    megabytes: int  # of the download


SUGGESTED_MODELS = (
    SuggestedModel("sentence-transformers/all-MiniLM-L6-v2", "English", 92),
    SuggestedModel("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "50 languages", 485),
)


class MissingTextModelError(InputError):
    """The text model `name` is not on this machine, and downloading it was not requested."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


@dataclass(frozen=True)
class TextModel:
    """A model on this machine."""

    name: str  # a name on the Hugging Face Hub, or an absolute directory
    revision: str  # the commit on the Hub; empty for a directory
    directory: Path
    digest: str  # SHA-256 of the weights, which identifies the model at any location


@dataclass
class TextEmbedder:
    """Opens text models and embeds texts. It keeps every vector, so each distinct text is embedded once."""

    progress: Progress = ignore_progress
    device: str = "auto"
    approved_download: str = ""  # the name of the only model that may be downloaded
    warnings: list[str] = field(default_factory=list)
    _vectors: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)  # by model digest and text

    def open_model(self, name: str, revision: str = "") -> TextModel:
        """Return the model in the directory `name`, or the Hub's model `name` at `revision`."""
        check_text_extra()
        if (directory := Path(name).expanduser()).is_dir():
            directory = directory.resolve()
            name, revision = str(directory), ""
        elif directory.is_absolute() or name.startswith(".") or len(directory.parts) > 2:
            raise InputError(
                f"The text model's directory {name} does not exist. Give its location with --text-model."
            )
        else:
            directory = find_cached_model(name, revision) or self._download_model(name, revision)
            revision = directory.name
        self.progress(0, f"Loading {name}")
        with _model_lock:
            try:
                return TextModel(name, revision, directory, _load_model(directory)[1])
            except Exception as error:  # each model class raises its own types for files that it cannot read
                cause = (
                    "it needs its own Python code, which ncore never runs."
                    if "trust_remote_code" in str(error)
                    else _get_first_line(error)
                )
                raise InputError(f"Cannot load the text model {name!r}: {cause}") from error

    def embed_texts(self, model: TextModel, texts: Sequence[str], column: str) -> np.ndarray:
        """Return a float32 unit vector for each of `texts`, which are the distinct values of `column`."""
        vectors = self._vectors.setdefault(model.digest, {})

        def embed_on(device: torch.device) -> None:
            pending = sorted(
                set(texts) - vectors.keys(), key=lambda text: (-len(text), text)
            )  # least padding
            done, total = 0, sum(map(len, pending))
            for start in range(0, len(pending), _BATCH_SIZE):
                self.progress(done / total, f"Embedding {column}: {start:,} of {len(pending):,} texts")
                batch = pending[start : start + _BATCH_SIZE]
                with _model_lock, limit_torch_threads(count_available_threads()):
                    embedded = _load_model(model.directory)[0].encode(
                        batch,
                        batch_size=_BATCH_SIZE,
                        device=str(device),
                        normalize_embeddings=True,
                        show_progress_bar=False,
                    )
                vectors.update(zip(batch, np.asarray(embedded, np.float32), strict=True))
                done += sum(map(len, batch))

        self.warnings += filter(None, run_on_device(self.device, embed_on)[1:])
        return np.stack([vectors[text] for text in texts])

    def _download_model(self, name: str, revision: str) -> Path:
        description = f"{name!r}" + f" (revision {revision[:12]})" * bool(revision)
        if name != self.approved_download:
            raise MissingTextModelError(
                f"The text model {description} is not on this machine. To download it, give --text-model "
                f"{name} (text_model= in Python), or give a directory that holds it.",
                name,
            )
        self.progress(0, f"Downloading {name}")
        try:
            return _get_snapshot(name, revision, local_files_only=False)
        except Exception as error:  # the Hub's client raises its own types and those of its HTTP library
            raise InputError(
                f"The text model {description} is not a directory, and cannot be downloaded from the "
                f"Hugging Face Hub: {_get_first_line(error)}"
            ) from error


def check_text_extra() -> None:
    """Raise InputError unless sentence-transformers is installed."""
    if find_spec("sentence_transformers") is None:
        raise InputError('A text model needs sentence-transformers: run pip install "ncore-graph[text]".')


def find_cached_model(name: str, revision: str = "") -> Path | None:
    """Return the directory of the Hub's model `name` if it has been downloaded. Makes no network request."""
    try:
        directory = _get_snapshot(name, revision, local_files_only=True)
    except OSError, ValueError:
        return None
    return directory if any(directory.rglob("*.safetensors")) else None  # a download can be interrupted


def _get_snapshot(name: str, revision: str, local_files_only: bool) -> Path:
    return Path(
        snapshot_download(
            name if "/" in name else f"sentence-transformers/{name}",
            revision=revision or None,
            local_files_only=local_files_only,
            allow_patterns=_MODEL_FILES,
            ignore_patterns=_OTHER_RUNTIMES,
        )
    )


@lru_cache(maxsize=1)
def _load_model(directory: Path) -> tuple[SentenceTransformer, str]:
    """Return the model in `directory`, and the digest of its weights."""
    disable_progress_bar()
    # Kernels are compiled code from the Hub.
    model = SentenceTransformer(
        str(directory), device="cpu", local_files_only=True, trust_remote_code=False, use_kernels=False
    )
    hasher = hashlib.sha256()
    for _, weights in sorted(model.float().state_dict().items()):
        hasher.update(weights.contiguous().numpy().data)
    return model, hasher.hexdigest()


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
