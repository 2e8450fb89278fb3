"""Save the manual's names and examples in tests/releases/VERSION, for the tests to keep working."""

import sys
from pathlib import Path

import surface

import tercet

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "helpers"))
import manual


def blocks(page):
    """A page without its prose."""
    lines = (manual.ROOT / page).read_text("utf-8").splitlines(keepends=True)
    for token in manual.tokens(page):
        if token.type in ("fence", "code_block") or token.content.startswith("<!-- example:"):
            code = "".join(lines[slice(*token.map)])
            # Indented blocks would run together.
            yield f"```sh\n{token.content}```\n" if token.type == "code_block" else code


def main():
    folder = manual.ROOT / "tests" / "releases" / tercet.__version__
    folder.mkdir(exist_ok=True)
    names = [f"{thing}: {' '.join(words)}\n" for thing, words in surface.names() if words]
    (folder / "names.txt").write_text("".join(names), "utf-8")
    for page in manual.PAGES:
        if any(manual.examples(page)):
            (folder / Path(page).name.lower()).write_text("\n".join(blocks(page)), "utf-8")


if __name__ == "__main__":
    main()
