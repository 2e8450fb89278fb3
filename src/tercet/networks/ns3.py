"""The topology file of the ns-3 simulators in HPCC, ASTRA-sim and SimAI."""

import re
from itertools import islice, takewhile

from tercet.networks.graph_parts import MAX_NODES, Column, Edge, Listing

_NUMBER = "[0-9]{1,9}"
_GAP = r"[ \t]++"
# Nodes, switches and links. SimAI has nodes, GPUs a server, NVSwitches, switches, links and a GPU.
_COUNTS = rf"{_NUMBER}(?:{_GAP}{_NUMBER}){{2}}(?:(?:{_GAP}{_NUMBER}){{2}}{_GAP}[A-Za-z]\S*+)?"
_START = re.compile(
    rf"^[ \t]*+({_COUNTS})[ \t]*+\n"
    r"(?:[0-9 \t]*+\n)*+"  # The switches.
    rf"(?=[ \t]*+{_NUMBER}{_GAP}{_NUMBER}{_GAP}[0-9.]++[A-Za-z]\S*+{_GAP}[0-9.]++\S*+{_GAP}[0-9])",
    re.MULTILINE,
)
_LINK = re.compile(rf"\s*({_NUMBER})\s+({_NUMBER})\s+(\S+)\s+(\S+)\s+[0-9.][-+0-9.eE]*\s*")
_STARTS_WITHIN = 20  # Lines.


def read_ns3(lines: list[str]) -> Listing | None:
    """None unless the lines start with counts, switches and a link. A title may come first."""
    rows = [(k, line) for k, whole in enumerate(lines, 1) if (line := whole.split("#")[0].strip())]
    # Each switch may have a line of its own.
    more = sum(1 for _ in takewhile(lambda row: row[1].isdecimal(), rows[_STARTS_WITHIN:]))
    head = "\n".join(line for _, line in rows[: _STARTS_WITHIN + more + 1])
    if not (start := _START.search(head)):
        return None
    first, links_from = (start.string.count("\n", 0, at) for at in start.span())
    where, counts = f"line {rows[first][0]}", [int(word) for word in start[1].split()[:5]]
    nodes, links = counts[0], counts[-1]
    machine, switches = (counts[1], counts[2] + counts[3]) if counts[3:] else (0, counts[1])
    if nodes > MAX_NODES:
        raise ValueError(f"{where}: {nodes} nodes are past the limit of {MAX_NODES}")
    listing = Listing(nodes=list(map(str, range(nodes))), marks_switches=True)
    listed = [word.lstrip("0") or "0" for word in start[0][len(start[1]) :].split()]
    listing.switches = set(listed).intersection(listing.nodes)
    if not len(listed) == len(listing.switches) == switches:
        raise ValueError(
            f"{where} counts {switches} switches, so as many different nodes below {nodes} must "
            f"follow it, not {' '.join(listed)[:60]!r}"
        )
    if machine and (nodes - switches) % machine == 0:
        listing.machine = machine
    for number, line in islice(rows, links_from, None):
        link = _LINK.fullmatch(line)
        is_link = link is not None and max(int(link[1]), int(link[2])) < nodes
        # HPCC's own sample goes on with notes, and with links of nodes that it does not count.
        if len(listing.edges) == links and not is_link:
            break
        try:
            if len(listing.edges) == links:
                raise ValueError(f"ns-3 would skip this link, as {where} counts only {links}")
            if not link or not is_link:
                raise ValueError(
                    f"a link is two nodes below {nodes}, a rate, a delay and an error rate, "
                    f"not {line[:60]!r}"
                )
            rate, delay = Column("bandwidth").read(link[3]), Column("latency").read(link[4])
            listing.add(Edge(f"line {number}", link[1], link[2], rate, delay, directed=False))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    if len(listing.edges) < links:
        raise ValueError(f"{where} counts {links} links, but the file has {len(listing.edges)}")
    return listing
