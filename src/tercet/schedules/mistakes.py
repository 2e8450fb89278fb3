"""What to tell someone who passes something else where a Schedule is needed."""

import os

from tercet._errors import excerpt
from tercet.schedules.model import Lane, Schedule


def not_a_schedule(value: object) -> str:
    """The end of a sentence such as "verify needs a Schedule, not ...", with the remedy."""
    if isinstance(getattr(value, "schedule", None), Schedule):
        return f"a {type(value).__name__}: pass its .schedule"
    text = excerpt(repr(value), 80)
    if isinstance(value, Lane):
        return f"{text}: tercet.authoring.assemble() makes one of lanes"
    if isinstance(value, os.PathLike) or (isinstance(value, str) and "." in value):
        return f"{text}: tercet.load_schedule() reads a file"
    return text
