"""Replace a file in one step, leaving no copy of its contents behind."""

import os
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def replace_file(path: Path, content: bytes) -> None:
    """A symbolic link is written through, and an existing file keeps its permissions."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to '{path}': there is no folder '{target.parent}'.")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"Cannot save to '{path}': it is a folder or a device. Name a file.")
    # A rename is atomic only within one file system, so the draft goes beside its destination.
    draft = target.with_name(f"{target.name[:50]}.{secrets.token_hex(4)}.unfinished")
    try:
        if not _write_unnamed(draft, content):
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                _fill(file, content)
        with suppress(OSError):  # there is no old file, or its file system has no permissions
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write_unnamed(draft: Path, content: bytes) -> bool:
    """On Linux a file can get its name once it is whole, so a killed process leaves nothing."""
    try:
        descriptor = os.open(draft.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except (AttributeError, OSError):
        return False
    with open(descriptor, "wb") as file:
        _fill(file, content)
        try:
            # Only with a descriptor does Python ask the system to follow the link.
            os.link(f"/proc/self/fd/{descriptor}", draft, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


def _fill(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())
