"""A trace as text: the inputs, a table for each step, and the outputs."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import groupby, zip_longest

from tercet.report.records import Row

_OUTPUT = 1  # The buffer that holds the result. Higher ones are scratch.
_MOST_COLUMNS = 6  # Up to here each block gets a column; beyond, equal blocks share a line.

_FILLED = "Each rank's vector is filled with its value."
_GATHERED = "Rank r's value is block r of the result."
_MEANINGS = {
    "reduce-scatter": "Each rank has a block for every rank, all filled with its value. "
    "Rank r gets block r.",
    "allgather": _GATHERED,
    "gather": f"{_GATHERED} The root is rank 0.",
    "scatter": "The root, rank 0, starts with all the values. Value r is block r, for rank r.",
    "broadcast": "The root, rank 0, has a vector filled with its value. "
    "The other values are not used.",
    "reduce": f"{_FILLED} The root is rank 0.",
    "alltoall": "Each rank has a block for every rank, all filled with its value.\n"
    '"for 2" names the rank that a block is bound for. Blocks passed on are not listed again.',
    "barrier": "A barrier carries no values. {0,1} means that ranks 0 and 1 are known to be there.",
}
_VERBS = {"sum": "add", "prod": "multiply", None: "add"}


def trace_title(trace: Row) -> str:
    op = f" ({trace['op']})" if trace["op"] else ""
    steps = len(trace["steps"])
    return (
        f"{trace['collective']}{op} by {trace['algorithm']} on {trace['topology']}, "
        f"{steps} step{'s' * (steps != 1)}"
    )


def format_share(share: float) -> str:
    return str(Fraction(share).limit_denominator(100_000))


def trace_text(trace: Row) -> str:
    sections = [trace_title(trace), _legend(trace), _ends(trace, "Input", trace["inputs"])]
    for step in trace["steps"]:
        for lane in range(len(trace["lanes"])):
            sections.append(_step(trace, step, lane))
        if step["errors"]:
            sections.append("\n".join(f"  WRONG: {error}" for error in step["errors"]))
    sections.append(_ends(trace, "Output", trace["outputs"]))
    results = {holding["value"] for holding in trace["outputs"]}
    if trace["correct"] and trace["collective"] == "allreduce" and len(results) > 1:
        sections.append("The results differ because floats were combined in different orders.")
    return "\n\n".join(sections)


def _legend(trace: Row) -> str:
    collective, lanes = trace["collective"], trace["lanes"]
    lines = [_MEANINGS.get(collective, _FILLED)]
    if len(lanes) > 1:
        shares = ", ".join(format_share(lane["share"]) for lane in lanes)
        lines.append(f"The data is split over {len(lanes)} lanes ({shares}) that run side by side.")
    if collective != "alltoall" and (most := max(lane["blocks"] for lane in lanes)) > 1:
        whose = "Each lane" if len(lanes) > 1 else "The data"
        lines.append(f"{whose} has the blocks b0 to b{most - 1}.")
    braces = "Braces list the ranks whose inputs a value contains. " * (collective != "barrier")
    lines.append(f"{braces}* marks what a step wrote.")
    return "\n".join(lines)


def _step(trace: Row, step: Row, lane: int) -> str:
    title = f"Step {step['step']}" + (f", lane {lane}" if len(trace["lanes"]) > 1 else "")
    blocks = trace["lanes"][lane]["blocks"]
    holds = [holding for holding in step["holds"] if holding["lane"] == lane]
    grid = (
        1 < blocks <= _MOST_COLUMNS
        and trace["collective"] != "alltoall"
        and all(holding["buffer"] == _OUTPUT for holding in holds)
    )
    heads = ["then holds b0", *(f"b{b}" for b in range(1, blocks))] if grid else ["then holds"]
    rows = [["rank", "sends", *heads]]
    for rank in range(trace["ranks"]):
        sends = [
            f"{_holding(trace, lane, part)} {_destination(trace, send)}"
            for send in step["sends"]
            if (send["lane"], send["rank"]) == (lane, rank)
            for part in send["parts"]
        ]
        mine = [holding for holding in holds if holding["rank"] == rank]
        if grid:
            cells = {b: _value(each) + "*" * each["new"] for each in mine for b in each["blocks"]}
            columns = [[cells.get(block, "-")] for block in range(blocks)]
        else:
            lines = [
                _scratch(each, "{}: ") + _holding(trace, lane, each) + "*" * each["new"]
                for each in mine
            ]
            columns = [lines or ["-"]]
        rows += map(list, zip_longest([str(rank)], sends or ["-"], *columns, fillvalue=""))
    return f"{title}\n{_aligned(rows)}"


def _destination(trace: Row, send: Row) -> str:
    peer = "itself" if send["to"] == send["rank"] else f"rank {send['to']}"
    combines = send["reduce"] and trace["collective"] != "barrier"
    verb = f" ({_VERBS.get(trace['op'], trace['op'])})" if combines else ""
    return f"-> {peer}{_scratch(send, ', {}')}{verb}"


def _scratch(record: Row, form: str) -> str:
    return form.format(f"scratch {record['buffer']}") if record["buffer"] > _OUTPUT else ""


def _ends(trace: Row, title: str, holdings: Sequence[Row]) -> str:
    """Each rank's input or output. Lanes that agree are shown once."""
    rows = []
    for rank in range(trace["ranks"]):
        lanes = []
        for lane, facts in enumerate(trace["lanes"]):
            mine = [each for each in holdings if (each["lane"], each["rank"]) == (lane, rank)]
            whole = len(mine) == 1 and len(mine[0]["blocks"]) == facts["blocks"]
            words = [
                (_value(each) if whole else _holding(trace, lane, each)) + _verdict(each)
                for each in mine
            ]
            lanes.append("   ".join(words) or "nothing")
        if len(set(lanes)) == 1:
            rows.append([f"rank {rank}", lanes[0]])
        else:
            rows += [[f"rank {rank}, lane {lane}", text] for lane, text in enumerate(lanes)]
    return f"{title}\n{_aligned(rows)}"


def _verdict(holding: Row) -> str:
    if holding.get("correct", True):
        return ""
    forms = {"missing": "lacks {}", "twice": "counts {} twice", "extra": "should not count {}"}
    complaints = [
        form.format(f"rank{'s' * (len(holding[key]) > 1)} {_spans(holding[key])}")
        for key, form in forms.items()
        if holding[key]
    ]
    return f" WRONG: {' and '.join(complaints)}"


def _holding(trace: Row, lane: int, holding: Row) -> str:
    if trace["collective"] == "alltoall":
        bound_for = _spans({block % trace["ranks"] for block in holding["blocks"]})
        return f"{_value(holding)} for {bound_for}"
    if trace["lanes"][lane]["blocks"] == 1:
        return _value(holding)
    return f"b{_spans(holding['blocks'])}: {_value(holding)}"


def _value(holding: Row) -> str:
    if not holding["contains"]:
        return "nothing"
    twice = f"; {_spans(holding['twice'])} twice" if holding["twice"] else ""
    number = "" if holding["value"] is None else f"{holding['value']} "
    return f"{number}{{{_spans(holding['contains'])}{twice}}}"


def _spans(numbers: Iterable[int]) -> str:
    """As in "0-3,7,8"."""
    words = []
    for _, pairs in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        words += [f"{run[0]}-{run[-1]}"] if len(run) > 2 else run
    return ",".join(words)


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(("  " + "   ".join(map(str.ljust, row, widths))).rstrip() for row in rows)
