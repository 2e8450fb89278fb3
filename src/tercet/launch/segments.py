"""A job's shared memory, with the tuning table that all its ranks will use.

Whoever makes the memory reads the table once and leaves it there. So ranks agree on it, even if
their environments differ or the file is rewritten while they start.
"""

import os

from tercet._core import Segment

TUNING_VARIABLE = "TERCET_TUNING"


def default_tuning_path() -> str:
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(home, "tercet", "tuning.json")


def named_tuning_path() -> str | None:
    """The file that the environment names; "" if it names none, and None if it forbids any."""
    named = os.environ.get(TUNING_VARIABLE, "")
    return None if named.lower() == "none" else named


def create(ranks: int) -> Segment:
    note = _tuning_note() if ranks > 1 else b""
    return Segment.create(ranks, note)


def create_descriptor(ranks: int) -> int:
    """The only descriptor of fresh shared memory. Closing another would drop a rank's lock."""
    segment = create(ranks)
    try:
        return os.dup(segment.fd)
    finally:
        segment.close()


def _tuning_note() -> bytes:
    named = named_tuning_path()
    if named is None or not (named or os.path.exists(default_tuning_path())):
        return b""
    from tercet.runtime.compile import tuning  # The launcher otherwise does without NumPy.

    try:
        table = tuning.load(named or default_tuning_path())
    except ValueError as error:
        raise ValueError(
            f"{error}\nRepair or remove that tuning table, or set {TUNING_VARIABLE}=none."
        ) from None
    # Machines of several kinds may share a home folder.
    return tuning.pack(table) if named or table.machine == tuning.this_machine() else b""
