"""How results look in a notebook. All text is escaped here, as names may come from files."""

from collections.abc import Iterable, Mapping, Sequence

# Notebooks have their own themes, so the only colours are ones that suit light and dark.
_RULE = "1px solid #8885"
_COLOURS = ("#3d82e6", "#1aa67e", "#e8772a", "#9270e8", "#96826f")


def _text(value: object) -> str:
    from html import escape  # Its table of entities is kept off the start-up path.

    # A notebook takes what lies between two dollar signs for a formula, unless a tag parts them.
    return escape(str(value)).replace("$", "<span>$</span>")


def card(title: str, *parts: str) -> str:
    """`parts` come from the other functions here."""
    style = f"display:inline-block;max-width:100%;padding:8px 14px;border:{_RULE};border-radius:8px"
    return f'<div style="{style}"><b>{_text(title)}</b>{"".join(parts)}</div>'


def paragraph(text: str) -> str:
    return f'<p style="margin:6px 0;max-width:90ch;white-space:pre-wrap">{_text(text)}</p>'


def table(
    rows: Iterable[Sequence[object]], heads: Sequence[str] = (), text_columns: int = 0
) -> str:
    """The first `text_columns` are aligned left, and the others right."""

    def line(tag: str, cells: Sequence[object]) -> str:
        sides = ("left" if index < text_columns else "right" for index in range(len(cells)))
        return "".join(
            f'<{tag} style="padding:2px 10px;text-align:{side}">{_text(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )

    lines = [line("th", heads)] * bool(heads) + [line("td", row) for row in rows]
    body = "".join(f"<tr>{each}</tr>" for each in lines)
    return f'<table style="margin:6px 0;border-collapse:collapse;table-layout:auto">{body}</table>'


def facts(values: Mapping[str, object]) -> str:
    return table(((name.strip(), value) for name, value in values.items()), text_columns=2)


def shares(parts: Mapping[str, float]) -> str:
    """A bar of up to five parts, and its legend."""
    total = sum(parts.values())
    bar = legend = ""
    for (name, value), colour in zip(parts.items(), _COLOURS, strict=False):
        if value > 0:
            bar += f'<div style="width:{value / total:.2%};background:{colour}"></div>'
            legend += f'<span style="color:{colour}">&#9632;</span>&nbsp;{_text(name)}'
            legend += f"&nbsp;{value / total:.0%} "
    return bar and f'<div style="display:flex;height:10px;margin:8px 0 4px">{bar}</div>{legend}'
