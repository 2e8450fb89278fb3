"""Puts into words what has gone wrong with a message or a request, where no rank is lost."""

from math import prod
from typing import TYPE_CHECKING

from tercet._core import Fault
from tercet._errors import Error, MismatchError, TimeoutError, TruncationError
from tercet.runtime.data import forms
from tercet.runtime.diagnose.deadlocks import engines

if TYPE_CHECKING:
    from tercet.runtime.context import Context


def refusal(source: int, tag: int, sent: bytes, size: int, out: bytes | None, room: int) -> Error:
    """Why a receive has left a message queued. `sent` and `out` are forms."""
    message, stays = f"the message from rank {source} with tag {tag}", "It is still queued"
    if sent == forms.OBJECT:
        return MismatchError(f"{message} is an object. {stays}: take it with recv_object.")
    form = forms.decode(sent, size)
    if out is None:
        return MismatchError(f"{message} is {form}, not an object. {stays}: take it with recv.")
    own = forms.decode(out, room)
    return (TruncationError if prod(form.shape) > prod(own.shape) else MismatchError)(
        f"{message} is {form} ({size} bytes), but out is {own} ({room} bytes)\n"
        f"{stays}. Receive it without out, or ask probe for its shape."
    )


def formless() -> Error:
    return Error(
        "a real MPI now carries the messages of tercet.world(), which it shares with COMM_WORLD, "
        "and would lose their dtypes and shapes. Make Tercet's own sends and receives on a copy: "
        "comm = tercet.world().dup()"
    )


def timed_out(context: "Context", call: str, other_is_done: bool, other_receives: bool) -> Error:
    """For a blocking call that has been withdrawn. An exchange has another half."""
    text = f'{call} on communicator "{context.name}" timed out, and was withdrawn'
    if other_is_done and other_receives:
        text += ". Its other half had already taken a message, so the communicator is broken"
        context.failure = (TimeoutError, text)
        context.give_up(Fault.TIMEOUT)
    elif other_is_done:
        text += ". Its send has gone, so repeat only the receive"
    return TimeoutError(text + context.engine.watcher.questions.silence())


def broke_off(context: "Context", call: str) -> Error:
    text = (
        f'{call} on communicator "{context.name}" timed out in the middle of a message, '
        f"so the communicator is broken{context.engine.watcher.questions.silence()}"
    )
    context.failure = (TimeoutError, text)
    context.give_up(Fault.TIMEOUT)
    return TimeoutError(text)


def not_over(call: str) -> Error:
    silence = "".join(engine.watcher.questions.silence() for engine in engines())
    return TimeoutError(f"{call} is not over yet. The request is still live{silence}")


def changed_input(call: str) -> Error:
    return Error(
        f"an input of {call} was changed while its request owned it\n"
        "Wait for the request before you write to the array, or pass a copy."
    )


def forked() -> Error:
    return Error("this request belongs to the process that this one was forked from")
