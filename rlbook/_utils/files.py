"""What every stored format shares: a safe write, and a name and version to check on reading."""

import hashlib
import json
import lzma
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import safetensors
import safetensors.torch
import torch
from torch import Tensor

# What reading a zip raises if it is damaged, or has a password.
ZIP_ERRORS = (zipfile.BadZipFile, RuntimeError, zlib.error, lzma.LZMAError)


class NewerFormat(ValueError):
    """A file that is sound, but that a later rlbook wrote."""


@contextmanager
def locked(lock: Path, refusal: str, seconds: float = 1) -> Iterator[None]:
    """Keep other writers out. If one holds the lock for `seconds`, raise a ValueError of `refusal`.

    The system releases the lock of a process that dies.
    """
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(lock).acquire(timeout=seconds)
    except filelock.Timeout:
        raise ValueError(refusal) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows deletes no open file
                lock.unlink()  # filelock sees that, and whoever waits takes a new file


def write_atomically(path: Path, content: bytes) -> None:
    """Write under a temporary name, then rename, so a crash or a full disk spares the old file."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file inside it.")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def check_format(path: Path, header: object, kind: str, newest: int) -> None:
    """Refuse a file that is not an rlbook `kind`, or that a later rlbook wrote."""
    if not isinstance(header, dict) or header.get("format") != f"rlbook {kind}":
        raise ValueError(f"{path} is not an rlbook {kind}. Check the path.")
    version = header.get("version")
    if type(version) is not int or version < 1:
        raise ValueError(f"{path} is damaged: its format version is {version!r}. Use another copy.")
    if version > newest:
        raise NewerFormat(
            f"{path} has {kind} format {version}, but this rlbook reads up to {newest}. "
            "Upgrade rlbook."
        )


def write_tensors(
    path: Path, kind: str, version: int, manifest: dict[str, Any], tensors: dict[str, Tensor]
) -> None:
    """Write one safetensors file, with a JSON manifest and a checksum."""
    # safetensors refuses tensors that share memory or are not contiguous.
    tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    header = {"format": f"rlbook {kind}", "version": version}
    text = json.dumps(header | manifest, allow_nan=False)
    metadata = {"rlbook": text, "sha256": _checksum(text, tensors)}
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def read_tensors(path: Path, kind: str, newest: int) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The manifest and the tensors that `write_tensors` stored."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            manifest = json.loads(metadata.get("rlbook", "null"))
            check_format(path, manifest, kind, newest)
            names = file.keys()
            # Copies, since the file is mapped into memory and may later be replaced.
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise ValueError(
            f"{path} is cut short, or is not an rlbook {kind} ({error}). Use another copy."
        ) from None
    if metadata.get("sha256") != _checksum(metadata["rlbook"], tensors):
        raise ValueError(f"{path} is damaged: it does not match its checksum. Use another copy.")
    return manifest, tensors


def kind_of(path: Path) -> str | None:
    """What a safetensors file holds, such as "episode", going by its header alone.

    It is "" for a file that is not rlbook's, and None for one that is damaged.
    """
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        manifest = json.loads(metadata.get("rlbook", "{}"))
    except (safetensors.SafetensorError, json.JSONDecodeError):
        return None
    return str(manifest.get("format", "")).removeprefix("rlbook ")


def _checksum(manifest: str, tensors: dict[str, Tensor]) -> str:
    """safetensors has no checksum of its own, and would load an altered byte in silence."""
    digest = hashlib.sha256(manifest.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
