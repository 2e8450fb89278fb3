"""Dicts of arrays: matched by key, and sent as one vector for each dtype."""

from collections.abc import Callable, Mapping, MutableMapping
from enum import Enum
from math import prod
from numbers import Number
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tercet.runtime import collectives, combining, exact, headers, spreading
from tercet.runtime.group import Group, Options
from tercet.runtime.operands import NUMBER, Array, Form, Operand, brief, read
from tercet.runtime.ops import Op
from tercet.runtime.plans import Call
from tercet.runtime.reductions import LOCATING, check_op
from tercet.runtime.results import LateResult, Result, overlap, same_elements, writable


def reduce(group: Group, options: Options, x: Mapping[Any, Any], out: Any) -> Any:
    """Reduce or allreduce."""
    operands = read_all(x)
    check_ops(options.op, operands)
    forms = {key: operand.form for key, operand in operands.items()}
    if not collectives.has_result(group, options):
        _run(group, options, forms, operands, {})
        return None
    located = options.op in LOCATING
    results = _results(forms, out, lambda key, form, to: Result(form, to, located=located))
    _run(group, options, forms, operands, results)
    return _finish(results, out)


def broadcast(group: Group, options: Options, x: Mapping[Any, Any], out: Any) -> Any:
    """Broadcast, on a rank that passes a dict."""
    operands = read_all(x)
    forms = {key: operand.form for key, operand in operands.items()}
    is_root = group.rank == options.root
    if out is not None:
        results = _results(forms, out, lambda key, form, to: Result(form, to))
    elif is_root:
        results = {}
    else:
        results = {
            key: spreading.broadcast_target(operand, None, f"x[{key!r}]")
            for key, operand in operands.items()
        }
    headers.announce(group, options, _describe(options, forms), forms)
    _run(group, options, forms, operands if is_root else {}, results)
    return _finish(results, x if out is None else out)


def broadcast_blind(group: Group, options: Options, out: Any) -> Any:
    """Broadcast, on a rank that passes None and so takes whatever the root has."""
    if group.rank == options.root:
        raise TypeError(f"x is None on rank {group.rank}, the root of this broadcast")
    if isinstance(out, Mapping):
        return broadcast(group, options, out, None)
    if out is not None:
        writable(out, "out")
    forms = headers.announce(group, options, options.describe(None), None)
    if isinstance(forms, Form):
        return spreading.receive(group, options, forms, out)
    results: dict[Any, Result] = {key: LateResult(form, None) for key, form in forms.items()}
    _run(group, options, forms, {}, results)
    if out is not None:
        raise TypeError(f"the root sent a dict, but out is {type(out).__name__}")
    return _finish(results, None)


def read_all(x: Mapping[Any, Any]) -> dict[Any, Operand]:
    for key in x:
        if not _prints_alike(key):
            raise TypeError(f"the key {brief(key)} cannot be matched across ranks; use a string")
    return {key: read(value, f"x[{key!r}]") for key, value in x.items()}


def _key_text(key: object) -> str:
    if isinstance(key, tuple):
        return f"({', '.join(map(_key_text, key))},)"
    return repr(key.item() if isinstance(key, np.generic) else key)


def _prints_alike(key: object) -> bool:
    """Whether equal keys have the same repr in every process: that is what the ranks compare."""
    if isinstance(key, tuple):
        return all(map(_prints_alike, key))
    return isinstance(key, str | bytes | Number | np.generic | Enum | PurePath | None)


def check_ops(op: object, operands: dict[Any, Operand]) -> None:
    check_op(op, read(0))  # A mistake in the op itself belongs to no key.
    for key, operand in operands.items():
        try:
            check_op(op, operand)
        except TypeError as error:
            raise TypeError(f"for the key {key!r}, {error}") from None


def calls(options: Options, forms: dict[Any, Form]) -> list[tuple[Call, list[Any]]]:
    """One operation for each dtype, with the keys that it carries in order."""
    by_dtype: dict[np.dtype[Any], list[Any]] = {}
    for key in sorted(forms, key=_key_text):
        by_dtype.setdefault(forms[key].dtype, []).append(key)
    description = _describe(options, forms)
    # An empty dict still makes one operation, which checks that the others' are empty too.
    return [
        (options.call(description, dtype, sum(prod(forms[key].shape) for key in keys)), keys)
        for dtype, keys in by_dtype.items() or [(NUMBER, [])]
    ]


def _describe(options: Options, forms: dict[Any, Form]) -> str:
    entries = ", ".join(f"{_key_text(key)}: {forms[key]}" for key in sorted(forms, key=_key_text))
    return options.describe(f"{{{entries}}}")


def _results(
    forms: dict[Any, Form], out: Any, make: Callable[[Any, Form, Any], Result]
) -> dict[Any, Result]:
    if out is None:
        return {key: make(key, form, None) for key, form in forms.items()}
    if not isinstance(out, MutableMapping):
        raise TypeError(f"x is a dict, so out must be one too, not {type(out).__name__}")
    if odd := forms.keys() ^ out.keys():
        raise ValueError(f"x and out must have the same keys, but differ in {brief(list(odd))}")
    results = {}
    for key, form in forms.items():
        # A number cannot be filled, so its entry is replaced.
        is_value = isinstance(out[key], int | float | complex | np.generic) and not form.shape
        try:
            results[key] = make(key, form, None if is_value else out[key])
        except (TypeError, ValueError) as error:
            raise type(error)(f"for the key {key!r}, {error}") from None
    return results


def _finish(results: dict[Any, Result], out: Any) -> Any:
    values = {key: result.finish() for key, result in results.items()}
    if out is None:
        return values
    for key, value in values.items():
        if out[key] is not value:
            out[key] = value
    return out


def _run(
    group: Group,
    options: Options,
    forms: dict[Any, Form],
    operands: dict[Any, Operand],
    results: dict[Any, Result],
) -> None:
    inputs = {key: operand.array for key, operand in operands.items()}
    in_place = _untangle(inputs, results)
    operations = calls(options, forms)
    if isinstance(options.op, Op):
        keys = sorted(forms, key=_key_text)
        targets = [results[key].arrays[0] for key in keys] if results else []
        combining.run(group, options, operations[0][0], [inputs[key] for key in keys], targets)
        return
    if options.reproducible:
        sums = [
            exact.Operation(
                call._replace(keeps=bool(results)),
                [inputs[key] for key in keys],
                [results[key].arrays[0] for key in keys] if results else [],
            )
            for call, keys in operations
        ]
        exact.run(group, options, sums, in_place)
        return
    scaling = group.scaling(options, operations[0][0].description)
    for call, keys in operations:
        outputs = [results[key].arrays for key in keys] if results else []
        group.run(
            call._replace(keeps=bool(results)),
            options,
            [inputs[key] for key in keys] if inputs else [],
            [arrays[0] for arrays in outputs],
            ranks=[array for arrays in outputs for array in arrays[1:]],
            in_place=in_place,
            scaling=scaling,
            is_last=call is operations[-1][0],
        )


def _untangle(inputs: dict[Any, Array], results: dict[Any, Result]) -> bool:
    """Makes sure that a result shares memory with nothing but exactly its own input.

    One array may stand under two keys, as tied weights do. Returns whether any works in place.
    """
    twins = {
        key
        for key, result in results.items()
        if key in inputs and same_elements(inputs[key], result.arrays[0])
    }
    # Each array, with the key of the result that it belongs to if it is written.
    arrays: list[tuple[Array, list[Any]]] = [(x, []) for k, x in inputs.items() if k not in twins]
    arrays += [(array, [key]) for key, result in results.items() for array in result.arrays]
    spans = sorted((*byte_bounds(array), index) for index, (array, _) in enumerate(arrays))
    tangled: set[Any] = set()
    open_spans: list[tuple[int, int]] = []
    for start, end, index in spans:
        open_spans = [span for span in open_spans if span[0] > start]
        array, keys = arrays[index]
        for other, other_keys in (arrays[span[1]] for span in open_spans):
            if (keys or other_keys) and overlap(array, other):
                tangled.update(keys, other_keys)
        open_spans.append((end, index))
    for key in tangled:
        results[key].detour()
    return bool(twins - tangled)
