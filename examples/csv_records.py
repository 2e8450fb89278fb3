"""Counting the records in a CSV file as people save it. count_records.py uses this.

It copes with byte-order marks, UTF-16, any line ending, commas, semicolons, tabs or bars, line
breaks inside quotes, blank rows, and title lines above the header. Any other row that does not fit
the table is an error that names its line.
"""

import codecs
import csv
import io
import itertools
import sys
from collections import Counter

SAMPLE_LINES = 200
csv.field_size_limit(2**31 - 1)


def count_records(path, header=True):
    with open(path, "rb") as raw:
        utf16 = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        # Older encodings agree with UTF-8 on quotes, separators and line ends, which is enough.
        encoding = "utf-16" if utf16 else "utf-8-sig"
        with io.TextIOWrapper(raw, encoding, errors="replace", newline="") as text:
            sample = list(itertools.islice(text, SAMPLE_LINES))
            if any("\0" in line for line in sample):
                raise ValueError("this is not a text file; save it as CSV")
            separator, width = guess_layout(sample)
            rows = filled_rows(itertools.chain(sample, text), separator)
            return count_rows(path, rows, width, header)


def guess_layout(sample):
    """The separator that cuts the most rows into one number of fields, and that number."""
    layouts = Counter()
    for separator in "\t;,|":  # On a tie, commas are more likely decimal marks than separators.
        widths = [len(row) for row in csv.reader(sample, delimiter=separator) if row]
        # A mark that the first row and most others lack is punctuation in a file of one column.
        if widths.count(1) <= len(widths) / 2 or widths[0] > 1:
            layouts.update((separator, width) for width in widths if width > 1)
    return layouts.most_common(1)[0][0] if layouts else (",", 1)


def filled_rows(lines, separator):
    """Each row that is not blank, with the line that it starts on."""
    reader, line = csv.reader(lines, delimiter=separator, strict=True), 1
    try:
        for row in reader:
            if any(field.strip() for field in row):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"line {line}: check the quotes ({error})") from None


def count_rows(path, rows, width, header):
    count = 0
    for line, row in rows:
        # A spreadsheet pads a title with empty fields, but so may the first of headerless records.
        lone = not any(field.strip() for field in row[1:]) if header else len(row) == 1
        if count == 0 and width > 1 and (lone or row[0].startswith("sep=")):
            print(f"{path}: line {line}: skipped as a title: {row[0]!r}", file=sys.stderr)
        elif len(row) != width:
            raise ValueError(f"line {line}: {len(row)} fields, where the table has {width}")
        else:
            count += 1
    return max(0, count - 1) if header else count
