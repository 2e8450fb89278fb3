"""A benchmark's rows as a table with the columns of nccl-tests, and as a plot."""

from collections.abc import Sequence
from pathlib import Path

from tercet.report.plots import Panel, write_plot
from tercet.report.records import Row
from tercet.report.tables import Column, count_ranks, format_number, table_text

_IN_PLACE = "in_place_"


def _title(row: Row) -> str:
    title = f"{row['collective']} on {count_ranks(row)}"
    return f"{title}, arrays from comm.empty" if row["shared"] else title


def _speed_columns(prefix: str) -> list[Column]:
    return [
        Column(f"{prefix}time_us", "time", "us", format_number),
        Column(f"{prefix}algbw_gb_per_s", "algbw", "GB/s", format_number),
        Column(f"{prefix}busbw_gb_per_s", "busbw", "GB/s", format_number),
    ]


def bench_table(rows: Sequence[Row]) -> str:
    title = _title(rows[0])
    columns = [
        Column("size_bytes", "size", "B"),
        Column("count", "count", "elements"),
        Column("dtype", "type"),
        Column("op", "redop"),
        Column("root", "root"),
        *_speed_columns(""),
    ]
    if f"{_IN_PLACE}time_us" in rows[0]:
        title += ": time, algbw and busbw out of place, then in place"
        columns += _speed_columns(_IN_PLACE)
    columns += [Column("wrong", "#wrong"), Column("algorithm", "algorithm")]
    return f"{title}\n\n{table_text(columns, rows)}"


def plot_bench(path: Path, rows: Sequence[Row]) -> None:
    def lines(key: str) -> dict[str, list[tuple[int, float]]]:
        keys = {rows[0]["collective"]: key, "in place": _IN_PLACE + key}
        return {
            label: [(row["size_bytes"], row[name]) for row in rows]
            for label, name in keys.items()
            if name in rows[0]
        }

    panels = [
        Panel("time (µs)", lines("time_us"), log_y=True),
        Panel("bus bandwidth (GB/s)", lines("busbw_gb_per_s")),
    ]
    write_plot(path, _title(rows[0]), panels)
