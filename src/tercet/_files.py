"""Writing output files so that a failure never leaves half of one, or spoils an older one."""

import os
import secrets
import shutil
import sys
from contextlib import suppress
from pathlib import Path


def write_new(draft: Path, content: bytes, target: Path) -> None:
    """Create `draft` on the disk, with the permissions of the `target` that it is to replace."""
    with draft.open("xb") as file:
        if target.exists():
            shutil.copymode(target, draft)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def check_writable(path: Path) -> None:
    """Raise ValueError if `path` cannot be written. Call it before work that takes long."""
    if _own_output(path) is not None:
        return
    if path.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"cannot write {path}: it is read-only")
    if _is_stream(path):
        return
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise ValueError(f"cannot write {path}: it is a loop of symbolic links")
    folder = target.parent
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"cannot write {path}: the folder {folder} is read-only")


def write_file(path: Path, content: bytes) -> None:
    """Give `path` all of `content`, or leave it as it was."""
    check_writable(path)
    if (descriptor := _own_output(path)) is not None:
        sys.stdout.flush()
        with open(descriptor, "wb", closefd=False) as file:
            file.write(content)
        return
    if _is_stream(path):
        path.write_bytes(content)
        return
    target = path.resolve()  # Write through a symbolic link; do not replace it.
    draft = target.with_name(f".tercet-{secrets.token_hex(8)}.tmp")
    try:
        write_new(draft, content, target)
        draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """Pipes and devices must be written to and never renamed over."""
    return path.exists() and not path.is_file()


def _own_output(path: Path) -> int | None:
    """1 or 2 if `path` is where stdout or stderr goes, as /dev/stdout is.

    That may be an ordinary file, and replacing it would lose all that has been printed.
    """
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return None
