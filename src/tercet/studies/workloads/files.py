"""Loading a workload: from its own YAML or JSON, from Chakra traces, or from a profile."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml

from tercet._errors import ScheduleError
from tercet._inputs import decode, read_bounded
from tercet.formats.chakra_reading import find_traces
from tercet.schedules.collectives import parse_collective
from tercet.studies.entrants import name_or_schedule
from tercet.studies.workloads.chakra import replay_chakra
from tercet.studies.workloads.jobs import MAX_RANKS, Job, Operation, check_parts
from tercet.studies.workloads.profiles import replay_profile
from tercet.studies.workloads.workload import Workload

MAX_FILE_BYTES = 512 << 20
MAX_YAML_BYTES = 1 << 20

_SNIFFED_BYTES = 1 << 16
_PROFILE = re.compile(r'"traceEvents"\s*:')
_WORKLOAD = re.compile(r"""(^|[{,])\s*["']?jobs["']?\s*:""", re.MULTILINE)
_Ranks = int | str | list[int] | None


class _Operation(msgspec.Struct, forbid_unknown_fields=True):
    compute: str | int | float | None = None
    collective: str | None = None
    send: int | str | None = None
    name: str | None = None
    after: str | list[str] = []
    size: int | str | None = None
    ranks: _Ranks = None
    group_size: int | None = None
    stride: int | None = None
    root: int | None = None
    algorithm: str | None = None
    source: int | None = None
    dest: int | None = None


class _Job(msgspec.Struct, forbid_unknown_fields=True):
    name: str | None = None
    ranks: int | None = None
    placement: _Ranks = None
    slowdown: dict[int | str, float] = {}
    operations: list[_Operation] = []
    repeat: Annotated[int, msgspec.Meta(ge=1, le=1 << 20)] = 1
    replay: str | None = None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    jobs: list[_Job]
    version: Annotated[int, msgspec.Meta(ge=1, le=1)] = 1


# What each kind of operation needs, and what else it may have.
_KEYS = {
    "compute": ((), ("ranks",)),
    "collective": ((), ("size", "ranks", "group_size", "stride", "root", "algorithm")),
    "send": (("source", "dest"), ()),
}


def is_workload(subject: str) -> bool:
    """Whether `load_workload` is the reader for it. The name of a collective wins over a file's."""
    try:
        parse_collective(subject)
    except ValueError:
        path = Path(subject)
        if path.suffix.lower() in (".yaml", ".yml", ".et") or find_traces(path):
            return True
        if path.is_file():
            with path.open("rb") as file:
                start = decode(file.read(_SNIFFED_BYTES))
            return bool(_PROFILE.search(start) or _WORKLOAD.search(start))
    return False


def load_workload(path: str | os.PathLike[str]) -> Workload:
    """Read a workload file, the profile of `tercet run --profile`, or Chakra traces.

    Chakra traces are named by their folder, their prefix or any one file. A file that is damaged,
    or whose ranks disagree, raises ValueError with the place and the cause.
    """
    return read_workload(Path(path))[0]


def read_workload(path: Path) -> tuple[Workload, set[Path]]:
    """The workload, and the files that it may have come from."""
    workload, sources = Workload(), {path, *find_traces(path)}
    if (text := _replay(path, partial(workload.job, name=path.name))) is None:
        return workload, sources
    if len(text) > MAX_YAML_BYTES:
        raise ValueError(f"{path} is past the limit of {MAX_YAML_BYTES >> 20} MiB; use Python")
    where = ""
    try:
        for number, given in enumerate(
            msgspec.convert(_parse(text) or {}, _File, strict=False).jobs
        ):
            where = f", {given.name or f'job {number}'}"
            slowdown = {_rank(rank): factor for rank, factor in given.slowdown.items()}
            new_job = partial(
                workload.job, name=given.name, placement=given.placement, slowdown=slowdown
            )
            if given.replay is None and given.ranks is not None:
                _add_operations(new_job(given.ranks), given, path.parent)
            elif given.replay is None or given.operations or given.repeat > 1:
                raise ValueError("a job has either ranks and operations, or replay")
            elif _replay(path.parent / given.replay, new_job, given.ranks) is not None:
                raise ValueError(f"{given.replay} is neither a profile nor a Chakra trace")
            check_parts(sum(job._part_count for job in workload.jobs))
            sources |= {path.parent / each.algorithm for each in given.operations if each.algorithm}
            if given.replay:
                sources |= {path.parent / given.replay, *find_traces(path.parent / given.replay)}
    except (TypeError, ValueError, ScheduleError, msgspec.MsgspecError) as error:
        raise ValueError(f"{path}{where}: {error}") from None
    return workload, sources


def _rank(key: int | str) -> int:
    """JSON's keys are text."""
    if isinstance(key, str) and not key.isdecimal():
        raise ValueError(f"each key of slowdown is one rank, such as 5, not {key!r}")
    return int(key)


def _replay(path: Path, new_job: Callable[[int], Job], ranks: int | None = None) -> str | None:
    """Adds the job, or else returns the file's text."""
    traces = find_traces(path)
    if ranks is not None and (len(traces) != 1 or not 0 < ranks <= MAX_RANKS):
        raise ValueError(f"with replay, ranks makes up to {MAX_RANKS} copies of one Chakra trace")
    if traces:
        replay_chakra(traces * (ranks or 1), new_job)
        return None
    if (content := read_bounded(path, MAX_FILE_BYTES)) is None:
        raise ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
    if not _PROFILE.search(text := decode(content), endpos=_SNIFFED_BYTES):
        return text
    try:
        replay_profile(text, new_job)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ValueError(f"{path}: {error}") from None
    return None


class _Loader(yaml.SafeLoader):
    def fetch_alias(self) -> None:
        """Nested ones would let a small file stand for billions of operations."""
        raise yaml.MarkedYAMLError(problem="aliases are not read", problem_mark=self.get_mark())

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        """JSON may write one character as two escapes."""
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [str(key.value) for key, _ in node.value]
        if len(set(keys)) < len(keys):
            raise yaml.MarkedYAMLError(problem="a key comes twice", problem_mark=node.start_mark)
        return super().construct_mapping(node, deep)


def _parse(text: str) -> object:
    try:
        return yaml.load(text.expandtabs(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError):
        raise ValueError("it is no YAML or JSON, or holds a value that cannot be read") from None


def _add_operations(job: Job, given: _Job, folder: Path) -> None:
    """Each repetition starts on a rank when the one before has ended there."""
    calls = []
    for number, each in enumerate(given.operations, 1):
        try:
            calls.append(_call(job, each, number, folder))
        except ValueError as error:
            raise ValueError(f"{each.name or f'operation {number}'}: {error}") from None
    names = [name for name, _ in calls]
    before: Operation | None = None
    for repetition in range(given.repeat if calls else 0):
        made = []
        for name, call in calls:
            try:
                made.append(call(name=name))
            except (TypeError, ValueError) as error:
                raise ValueError(f"{name}: {error}") from None
            if before:
                job._follow(before, made[-1])
        if not repetition:
            check_parts(job._part_count * given.repeat)
        named = dict(zip(names, made, strict=True))
        if len(named) < len(names):
            raise ValueError(f"two operations are named {max(names, key=names.count)!r}")
        for each, later in zip(given.operations, made, strict=True):
            for name in [each.after] if isinstance(each.after, str) else each.after:
                if name not in named:
                    raise ValueError(f"{later.name} is after {name!r}, which names no operation")
                job._follow(named[name], later)
        if repetition + 1 < given.repeat:
            before = job.compute("0", after=made, name=f"the end of repetition {repetition + 1}")


def _call(
    job: Job, given: _Operation, number: int, folder: Path
) -> tuple[str, Callable[..., Operation]]:
    keys = {key: x for key, x in msgspec.structs.asdict(given).items() if x is not None}
    if len(kinds := keys.keys() & _KEYS) != 1:
        raise ValueError("it needs exactly one of compute, collective and send")
    first, (needed, optional) = keys.pop(kind := kinds.pop()), _KEYS[kind]
    name, _ = keys.pop("name", f"{given.collective or kind} {number}"), keys.pop("after")
    if kind == "collective" and given.algorithm:
        beside = folder / given.algorithm
        algorithm = str(beside) if beside.suffix else given.algorithm
        keys["algorithm"] = name_or_schedule(parse_collective(first), algorithm)
    if odd := [key for key in needed if key not in keys]:
        raise ValueError(f"{kind} needs {odd[0]}")
    if odd := [key for key in keys if key not in (*needed, *optional)]:
        raise ValueError(f"{kind} takes no {odd[0]}")
    return name, partial(getattr(job, kind), first, **keys)
