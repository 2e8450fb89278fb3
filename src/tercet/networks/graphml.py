"""GraphML. Entities are refused, so a file can neither expand itself nor read another."""

from xml.parsers import expat

from tercet.networks.graph_parts import Column, Edge, Listing

_TRUE = ("true", "1")


def read_graphml(text: str) -> Listing:
    reader = _Reader()
    try:
        reader.parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise ValueError(f"this is not well-formed GraphML: {error}") from None
    except ValueError as error:
        raise ValueError(f"line {reader.parser.CurrentLineNumber}: {error}") from None
    declared = set(reader.listing.nodes)
    for edge in reader.listing.edges:
        if unknown := {edge.source, edge.target} - declared:
            raise ValueError(f"{edge.where}: the node {min(unknown)!r} is not declared")
    return reader.listing


class _Reader:
    def __init__(self) -> None:
        self.listing = Listing()
        self.parser = expat.ParserCreate(namespace_separator=" ")
        self.parser.StartElementHandler = self._start
        self.parser.EndElementHandler = self._end
        self.parser.EntityDeclHandler = self._refuse_entity
        self._text: list[str] = []
        self.parser.CharacterDataHandler = self._text.append
        self._open: list[dict[str, str]] = []  # The attributes of each open element.
        self._key_names: dict[str, str] = {}
        self._defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}
        self._data: dict[str, str] = {}  # Of the current node or edge, by the keys' names.
        self._directed: bool | None = None

    def _refuse_entity(self, name: str, *_: object) -> None:
        raise ValueError(f"the entity {name!r} is declared, but entities are not allowed")

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(" ")[2]
        if not self._open and tag != "graphml":
            raise ValueError(f"GraphML starts with <graphml>, not <{tag}>")
        self._open.append(attributes)
        self._text.clear()
        if tag == "hyperedge" or (tag == "graph" and self._directed is not None):
            raise ValueError(f"only one flat graph can be read, but here is a further <{tag}>")
        if tag == "graph":
            self._directed = attributes.get("edgedefault") == "directed"
        elif tag == "key":
            key = _required(attributes, "id", tag)
            self._key_names[key] = attributes.get("attr.name", key)
        elif tag in self._defaults:
            self._data = dict(self._defaults[tag])

    def _end(self, name: str) -> None:
        tag, attributes = name.rpartition(" ")[2], self._open.pop()
        text = "".join(self._text).strip()
        self._text.clear()
        if tag == "default" and (key := self._open[-1].get("id")) in self._key_names:
            for scope, defaults in self._defaults.items():
                if self._open[-1].get("for", "all") in (scope, "all"):
                    defaults[self._key_names[key]] = text
        elif tag == "data":
            key = _required(attributes, "key", tag)
            self._data[self._key_names.get(key, key)] = text
        elif tag == "node":
            self.listing.nodes.append(node := _required(attributes, "id", tag))
            data = {key.lower(): value.lower() for key, value in self._data.items()}
            if data.get("switch") in _TRUE or "switch" in (data.get("type"), data.get("kind")):
                self.listing.switches.add(node)
        elif tag == "edge":
            self._add_edge(attributes)

    def _add_edge(self, attributes: dict[str, str]) -> None:
        values = {
            column.role: column.read(text)
            for key, text in self._data.items()
            if (column := Column.named(key)) and column.role in ("bandwidth", "latency")
        }
        directed = attributes["directed"] in _TRUE if "directed" in attributes else self._directed
        self.listing.add(
            Edge(
                f"line {self.parser.CurrentLineNumber}",
                _required(attributes, "source", "edge"),
                _required(attributes, "target", "edge"),
                values.get("bandwidth"),
                values.get("latency"),
                bool(directed),
            )
        )


def _required(attributes: dict[str, str], name: str, tag: str) -> str:
    if not attributes.get(name, "").strip():
        raise ValueError(f"this <{tag}> has no {name}")
    return attributes[name].strip()
