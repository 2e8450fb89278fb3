"""Edge lists: two nodes on each line, then optionally a bandwidth and a latency."""

import csv
import re
from collections import Counter
from difflib import get_close_matches

from tercet.networks.graph_parts import MAX_EDGES, Column, Edge, Listing, is_absent, role_by_unit

_Row = tuple[int, list[str]]  # The line's number, and its cells.
_QUANTITIES = ("bandwidth", "latency")
_HEADER_WITHIN = 20  # Rows.
_MAX_LINE = 1 << 16
_MAX_CELLS = 8 * MAX_EDGES
# What pandas and spreadsheets write in a cell that they could not fill.
_NO_VALUE = re.compile(r"[-+]?nan|<na>|#[a-z/0]+[!?]", re.IGNORECASE)
# As in "switches: 4 5", "node 4 is a switch", or a cell that gives a node's type.
_NUMBERED_SWITCH = re.compile(
    r"\bswitch(?:es|[ _]ids?|[ _]nodes?)?[ \t]*+[:=][ \t\[]*+[1-9]|\d (?:is a|is the|are) switch",
    re.IGNORECASE,
)


def read_edge_list(lines: list[str]) -> Listing:
    header, rows = _take_header(_rows(lines))
    columns = _columns(*header) if header else None
    if not header:
        _check_not_ns3(rows)
    _check_points("\n".join(lines), rows)
    listing = Listing()
    for number, cells in rows:
        if header and cells == header[1]:  # Files joined end to end repeat it.
            continue
        try:
            listing.add(_edge(f"line {number}", cells, columns))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    if all(edge.source[0].isdigit() and edge.target[0].isdigit() for edge in listing.edges):
        _check_no_switch(lines, rows)
    return listing


def _check_not_ns3(rows: list[_Row]) -> None:
    """Counts of nodes, fewer switches and links, above links with units, are no first edge."""
    number, cells = rows[0] if rows else (0, [])
    counts = re.match(r"(\d{1,9}) (\d{1,9}) \d+(?: |$)", " ".join(cells))
    units = (role_by_unit(cell) for _, later in rows[1:] for cell in later[2:])
    if counts and int(counts[1]) > max(1, int(counts[2])) and any(units):
        raise ValueError(
            f"line {number} has counts as in an ns-3 topology, but not its layout: a line of "
            "counts, then the switches, then links such as '0 2 100Gbps 0.001ms 0', with all five "
            "columns and only blanks between them"
        )


def _check_no_switch(lines: list[str], rows: list[_Row]) -> None:
    """Where every node is a number, and so a rank, nothing may call one a switch."""
    said = [number for number, line in enumerate(lines, 1) if _NUMBERED_SWITCH.search(line)]
    said += [number for number, cells in rows if "switch" in map(str.lower, cells)]
    if said:
        raise ValueError(
            f"line {min(said)} speaks of a switch, but every node is a number and so a rank; "
            "give switches names such as s4"
        )


def _check_points(text: str, rows: list[_Row]) -> None:
    """Where commas are decimal, or semicolons suggest so, a point may mark thousands."""
    values = [(number, cell) for number, cells in rows for cell in cells[2:] if cell[:1].isdigit()]
    if re.search(r"\d;", text) or any(re.match(r"\d+,\d", cell) for _, cell in values):
        for number, cell in values:
            if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}[^\d.]*", cell):
                raise ValueError(
                    f"line {number}: {cell!r} is ambiguous in a file that may have decimal commas; "
                    "leave out a thousands mark, or add a fourth decimal"
                )


def _rows(saved: list[str]) -> list[_Row]:
    lines: list[tuple[int, str]] = []
    for number, line in enumerate(saved, 1):
        if len(line) > _MAX_LINE:
            raise ValueError(f"line {number} is longer than the limit of {_MAX_LINE:,} characters")
        if not lines and re.fullmatch(r'\s*"?sep=.?"?\s*', line):  # Excel's hint.
            continue
        if line.lstrip().startswith("#"):
            # A header is often written as a comment.
            words = re.split(r"[\s,;|]+", line.strip("# \t"))
            if lines or len(words) < 2 or not all(_is_heading(word) for word in words):
                continue
            line = line.lstrip("# \t")
        if (line := re.split(r"\s#(?!N/A)", line, maxsplit=1)[0]).strip():
            lines.append((number, line))
    # A comma comes last, because beside another separator it is a decimal comma.
    counts = Counter(mark for _, line in lines for mark in "\t;|," if mark in line)
    separator = next((mark for mark in "\t;|," if 2 * counts[mark] > len(lines)), None)
    rows, count = [], 0
    for number, line in lines:
        try:
            cells = _cells(line, separator)
        except csv.Error as error:
            raise ValueError(f"line {number}: {error}") from None
        if (count := count + len(cells)) > _MAX_CELLS:
            raise ValueError(f"there are more than {_MAX_CELLS:,} cells, which is the limit")
        if any(cells):
            rows.append((number, cells))
    indent = min((next(i for i, c in enumerate(cells) if c) for _, cells in rows), default=0)
    return [(number, cells[indent:]) for number, cells in rows]


def _is_heading(word: str) -> bool:
    return bool(Column.named(word)) or word.startswith("(")


def _cells(line: str, separator: str | None) -> list[str]:
    if separator is None or separator not in line:
        separator = next(
            (mark for mark in ";," if re.match(rf"\s*+[^\s,;]*+\s*+{mark}", line)), None
        )
    if separator:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        cells = [" ".join(cell.split()) for cell in cells]
        while cells and not cells[-1]:
            cells.pop()
        return cells
    cells = []
    for word in re.findall(r'"[^"]*"|\S+', line):
        # A unit belongs to the number or heading before it.
        unit = word.isprintable() and not word[0].isdigit() and role_by_unit(f"1{word}")
        if len(cells) > 2 and (word[0] == "(" or (unit and cells[-1][-1:].isdigit())):
            cells[-1] += f" {word}"
        else:
            cells.append(word.strip('"'))
    return cells


def _take_header(rows: list[_Row]) -> tuple[_Row | None, list[_Row]]:
    """The header, if there is one, and the rows below it. Any title above it is dropped."""
    for index, (_, cells) in enumerate(rows[:_HEADER_WITHIN]):
        roles = [column.role if (column := Column.named(cell)) else None for cell in cells]
        named = {"source", "target"} <= set(roles)
        # "node1 node2" is an edge if those nodes come again.
        if named and len(cells) == 2:
            named = not any(other != cells and {*cells} & {*other} for _, other in rows)
        named |= any(role in _QUANTITIES for role in roles[2:])
        if named and not any(cell[:1].isdigit() for cell in cells):
            for number, above in rows[:index]:
                if len(above) > 2 and all(map(str.isdecimal, above[:3])):
                    raise ValueError(
                        f"line {number} has counts as in an ns-3 topology, but a header follows; "
                        "remove the header, so that the switches are known"
                    )
            return rows[index], rows[index + 1 :]
        if len(cells) > 1 and (cells[0].isdecimal() or cells[1].isdecimal()) and _is_edge(cells):
            break
    # Above numbered ranks, a line of words that name no node is a title or a header of its own.
    uses = Counter(name for _, cells in rows for name in cells[:2])
    start = 0
    if any(name.isdecimal() for name in uses):
        while all(uses[name] == 1 and not name.isdecimal() for name in rows[start][1][:2]):
            start += 1
    return None, rows[start:]


def _is_edge(cells: list[str]) -> bool:
    return all(is_absent(cell) or cell[0].isdigit() for cell in cells[2:])


def _columns(number: int, headings: list[str]) -> list[Column | None]:
    columns = [Column.named(heading) for heading in headings]
    if not any(column and column.role in ("source", "target") for column in columns):
        columns[:2] = Column("source"), Column("target")
    roles = Counter(column.role for column in columns if column)
    for role in ("source", "target", *_QUANTITIES):
        if roles[role] > 1 or (roles[role] == 0 and role not in _QUANTITIES):
            raise ValueError(f"line {number}: the header has {roles[role]} columns for the {role}")
    for heading, column in zip(headings, columns, strict=True):
        word = re.split(r"[ _(\[]", heading.lower())[0]
        if column is None and (meant := get_close_matches(word, _QUANTITIES, cutoff=0.75)):
            raise ValueError(f"line {number}: unknown column {heading!r}. Did you mean {meant[0]}?")
    return columns


def _edge(where: str, cells: list[str], columns: list[Column | None] | None) -> Edge:
    if columns is None:
        columns = [Column("source"), Column("target")]
        for place, cell in enumerate(cells[2:]):
            role = role_by_unit(cell) or _QUANTITIES[min(place, 1)]
            columns.append(None if is_absent(cell) else Column(role))
    found: dict[str, tuple[Column, str]] = {}
    for place, cell in enumerate(cells):
        column = columns[place] if place < len(columns) else None
        if column is None:
            if (place >= len(columns) and cell) or role_by_unit(cell):
                raise ValueError(f"{cell!r} is in no column headed bandwidth or latency")
        elif column.role in found:
            raise ValueError(f"{cell!r} is one value too many; give a bandwidth and a latency")
        else:
            found[column.role] = column, cell
    ends = [found[role][1] for role in ("source", "target") if role in found]
    if len(ends) < 2 or not all(ends):
        raise ValueError(f"an edge needs two nodes, as in '0 1', not {' '.join(cells)[:60]!r}")
    for end in ends:
        if is_absent(end) or _NO_VALUE.fullmatch(end):
            raise ValueError(f"{end!r} marks a missing value, and cannot name a node")
    values = [
        found[role][0].read(found[role][1]) if role in found else None for role in _QUANTITIES
    ]
    return Edge(where, ends[0], ends[1], values[0], values[1])
