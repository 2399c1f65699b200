"""The file: safetensors arrays, under a header with the version, a JSON body and a checksum."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from bayesdml.storage.files import replace_file
from bayesdml.storage.tree import Document

FORMAT, VERSION = "bayesdml", 3


def write(path: Path, document: Document) -> None:
    """Replace `path` in one step, so that a failure leaves what was there."""
    body, arrays = document
    text = json.dumps(body, separators=(",", ":"))
    header = {
        "format": FORMAT,
        "version": str(VERSION),
        "body": text,
        "checksum": _checksum(text, arrays),
    }
    replace_file(path, save(dict(arrays), header))


def read(path: Path) -> tuple[int, Document]:
    """The version and the contents, once the file is known to be ours, readable and whole."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no file '{path}'.")
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            _check_origin(path, header)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(
            f"'{path}' is truncated, or is not a file written by `fit.save` ({error})."
        ) from error
    text = header.get("body", "")
    if header.get("checksum") != _checksum(text, arrays):
        raise ValueError(f"'{path}' is damaged: its contents have changed since it was saved.")
    return int(header["version"]), Document(json.loads(text), arrays)


def _check_origin(path: Path, header: Mapping[str, str]) -> None:
    version = header.get("version", "")
    if header.get("format") != FORMAT or not version.isdecimal():
        raise ValueError(f"'{path}' holds arrays, but is not a file written by `fit.save`.")
    if int(version) > VERSION:
        raise ValueError(
            f"'{path}' has format version {version}, and this release reads up to version "
            f"{VERSION}. Upgrade bayesdml to open it."
        )


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    total = zlib.crc32(text.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].data, total)
    return f"{total:08x}"
