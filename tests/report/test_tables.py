from tercet.report.tables import Column, format_number, table_text


def test_numbers_keep_three_digits():
    shown = list(map(format_number, [0, 0.012345, 1.5, 9.999, -123.4, 20712.3]))
    assert shown == ["0", "0.0123", "1.50", "10.0", "-123", "20712"]


def test_text_is_left_and_numbers_are_right():
    columns = [Column("name", "name"), Column("time", "time", "us", format_number)]
    rows = [{"name": "ring", "time": 1.5}, {"name": "trivance", "time": 20712.3}, {"name": "x"}]
    assert table_text(columns, rows).splitlines() == [
        "name       time",
        "           (us)",
        "ring       1.50",
        "trivance  20712",
        "x             -",
    ]
