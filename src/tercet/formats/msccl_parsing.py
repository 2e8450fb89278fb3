"""From MSCCL XML to a Program whose every number is in range."""

import re
from contextlib import suppress
from xml.parsers import expat

from tercet._errors import excerpt
from tercet.formats.msccl_program import (
    KINDS,
    MAX_CHUNKS_MOVED,
    MAX_GPUS,
    MAX_XML_BYTES,
    Chunk,
    Gpu,
    LineFault,
    Program,
    Step,
    ThreadBlock,
    has_pieces,
    pieces,
)
from tercet.schedules.collectives import Collective, parse_collective
from tercet.schedules.jsontext import Fault
from tercet.schedules.model import MAX_BLOCKS, MAX_LANES, MAX_NAME

MAX_THREAD_BLOCKS = 1024  # On a GPU.

_NESTING = ("algo", "gpu", "tb", "step")
_LARGEST = 2**31 - 1
_INTEGER = re.compile(r"\s*[+-]?(0|[1-9][0-9]{0,17})\s*")  # To MSCCL, 010 is octal.
_COLLECTIVES = (
    Collective.ALLREDUCE,
    Collective.REDUCE_SCATTER,
    Collective.ALLGATHER,
    Collective.ALLTOALL,
    Collective.BROADCAST,
    Collective.REDUCE,
    Collective.GATHER,
    Collective.SCATTER,
)


def parse(text: str) -> Program:
    """The program in `text`. Raises Fault."""
    if len(text) > MAX_XML_BYTES:
        raise Fault(f"the file is larger than the limit of {MAX_XML_BYTES >> 20} MiB for XML")
    if not text or text.isspace():
        raise Fault("the file is empty")
    return _Parser(text).program


class _Parser:
    program: Program

    def __init__(self, text: str) -> None:
        body = text.lstrip()  # XML allows nothing before its declaration, but people do.
        self._skipped = text.count("\n", 0, len(text) - len(body))
        self._depth = self._moved = self._ranks = 0
        self._gpus: dict[int, Gpu] = {}
        self._sizes: dict[str, int] = {}
        self._attributes: dict[str, str] = {}
        self._where = ""
        self._expat = expat.ParserCreate()
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._text
        self._expat.StartDoctypeDeclHandler = self._doctype  # Entities are declared only there.
        try:
            self._expat.Parse(body, True)
        except expat.ExpatError as error:
            found = excerpt(body.split("\n", error.lineno)[error.lineno - 1][error.offset :])
            cause = expat.ErrorString(error.code)
            if error.code == expat.errors.codes[expat.errors.XML_ERROR_NO_ELEMENTS]:
                cause = "the file ends before </algo>"
            elif not body.startswith("<"):
                cause, found = "text comes before <algo>", excerpt(body.partition("\n")[0])
            where = f" at {found!r}" if found else ""
            raise LineFault(
                self._skipped + error.lineno, f"not valid XML: {cause}{where}"
            ) from None
        self._gather()

    @property
    def _line(self) -> int:
        return self._skipped + self._expat.CurrentLineNumber

    def _fault(self, cause: str) -> LineFault:
        return LineFault(self._line, f"{self._where} {cause}")

    def _doctype(self, *_: object) -> None:
        raise LineFault(self._line, "DTDs and entities are not read; remove the <!DOCTYPE>")

    def _text(self, text: str) -> None:
        if not text.isspace():
            raise LineFault(self._line, f"stray text {excerpt(text.strip())!r} between elements")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "copy" and self._depth == _NESTING.index("tb"):  # The real loaders skip it too.
            self._depth = len(_NESTING)  # Nothing belongs inside it.
            return
        if self._depth == len(_NESTING) or tag != _NESTING[self._depth]:
            raise LineFault(
                self._line,
                f"<{excerpt(tag)}> does not belong here: MSCCL XML nests only "
                + " > ".join(_NESTING),
            )
        self._attributes, self._where = attributes, f"<{tag}>"
        (self._algo, self._gpu, self._tb, self._step)[self._depth]()
        self._depth += 1

    def _end(self, tag: str) -> None:
        self._depth = _NESTING.index("tb" if tag == "copy" else tag)

    def _get(self, key: str) -> str:
        if key not in self._attributes:
            raise self._fault(f"lacks the attribute {key}")
        return self._attributes[key]

    def _number(self, key: str, low: int, high: int = _LARGEST, default: int | None = None) -> int:
        if default is not None and key not in self._attributes:
            return default
        text = self._get(key)
        if _INTEGER.fullmatch(text) and low <= (number := int(text.strip())) <= high:
            return number
        raise self._fault(
            f"has {key}={excerpt(text)!r}, which must be a plain whole number from {low} to {high}"
        )

    def _algo(self) -> None:
        collective = None
        with suppress(ValueError):
            collective = parse_collective(self._get("coll"))
        if collective not in _COLLECTIVES and self._get("coll") != "custom":
            raise self._fault(
                f"has coll={excerpt(self._get('coll'))!r}, but a proof needs one of: "
                + ", ".join(_COLLECTIVES)
            )
        n = self._ranks = self._number("ngpus", 1, MAX_GPUS)
        chunks = self._number("nchunksperloop", 1, min(MAX_BLOCKS, MAX_CHUNKS_MOVED // n))
        if collective and has_pieces(collective) and (chunks % n or chunks // n > MAX_LANES):
            raise self._fault(
                f"has nchunksperloop={chunks}, but {collective} needs 1 to {MAX_LANES} times "
                f"ngpus={n}"
            )
        in_place = bool(self._number("inplace", 0, 1, default=0))
        out_of_place = bool(self._number("outofplace", 0, 1, default=int(not in_place)))
        if not in_place and not out_of_place:
            raise self._fault("has inplace=0 and outofplace=0, so it serves no call")
        name = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", self._attributes.get("name", ""))
        name = name.strip()[:MAX_NAME] or "msccl"
        self.program = Program(name, collective, chunks, in_place, out_of_place, [], self._line)

    def _gpu(self) -> None:
        self._rank = self._number("id", 0, self._ranks - 1)
        if self._rank in self._gpus:
            raise self._fault(f"repeats id={self._rank} of line {self._gpus[self._rank].line}")
        scratch = self._number("s_chunks", 0, default=0)
        self._gpus[self._rank] = Gpu(scratch, line=self._line)
        # The call sizes these two. In i_chunks and o_chunks, msccl-tools counts only what it uses.
        if (collective := self.program.collective) is None:
            self._sizes = {"i": _LARGEST, "o": _LARGEST, "s": scratch}
            return
        per_piece = self.program.chunks // (self._ranks if has_pieces(collective) else 1)
        given, wanted = pieces(collective, self._ranks, 0)
        self._sizes = {"i": len(given) * per_piece, "o": len(wanted) * per_piece, "s": scratch}

    def _tb(self) -> None:
        blocks = self._gpus[self._rank].blocks
        number = self._number("id", 0, MAX_THREAD_BLOCKS - 1)
        self._where = f"gpu {self._rank} tb {number}"
        if number in blocks:
            raise self._fault(f"is already on line {blocks[number].line}")
        send, recv = (self._number(key, -1, self._ranks - 1) for key in ("send", "recv"))
        if self._rank in (send, recv):
            raise self._fault("has its own GPU as a peer")
        self._block = ThreadBlock(self._rank, number, send, recv, self._number("chan", -1))
        self._block.line, blocks[number] = self._line, self._block

    def _step(self) -> None:
        block = self._block
        step = Step(block, len(block.steps), "nop", line=self._line)
        self._where = step.name
        if (number := self._number("s", 0)) != step.index:
            raise self._fault(f"has s={number}, but steps must count up from 0")
        step.type = self._get("type").strip()
        if step.type not in KINDS:
            raise self._fault(f"has type={excerpt(step.type)!r}, not one of: {', '.join(KINDS)}")
        kind = step.kind
        if kind.sends and block.send < 0:
            raise self._fault("sends, but its thread block has send=-1")
        if kind.receives and block.recv < 0:
            raise self._fault("receives, but its thread block has recv=-1")
        if step.type != "nop":
            step.count = self._number("cnt", 1, default=1)
            self._moved += step.count
            if self._moved > MAX_CHUNKS_MOVED:
                raise self._fault(f"takes the file past the limit of {MAX_CHUNKS_MOVED} chunks")
        # A place that a step does not use often describes the peer's end, and may be anything.
        if kind.reads_source:
            step.source = self._chunk("src", step.count)
        if kind.stores:
            step.target = self._chunk("dst", step.count)
        if (other := self._number("depid", -1, default=-1)) >= 0:
            step.dependency = other, self._number("deps", 0)
        step.signals = bool(self._number("hasdep", 0, 1, default=0))
        step.not_before = self._number("tercet_step", 0, default=0)
        block.steps.append(step)

    def _chunk(self, end: str, count: int) -> Chunk:
        buffer = self._get(f"{end}buf").strip()
        if buffer not in self._sizes:
            raise self._fault(f"has {end}buf={excerpt(buffer)!r}, not one of: i, o, s")
        offset = self._number(f"{end}off", 0)
        if offset + count > self._sizes[buffer]:
            raise self._fault(
                f"reaches {buffer}[{offset + count - 1}], but that buffer has "
                f"{self._sizes[buffer]} chunks"
            )
        return buffer, offset

    def _gather(self) -> None:
        for rank in range(self._ranks):
            if rank not in self._gpus:
                cause = f"<algo> has ngpus={self._ranks}, but no <gpu> has id={rank}"
                raise LineFault(self.program.line, cause)
            self.program.gpus.append(self._gpus[rank])
