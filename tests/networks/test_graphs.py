import pytest

import tercet
from tercet.networks.network import Network
from tercet.networks.routing import route
from tercet.simulation.analytic import analyse

CLEAN = "0 1 400Gb/s 1.5us\n1 2\n"
GRAPHML = """<?xml version="1.0" encoding="UTF-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="b" for="edge" attr.name="bandwidth"><default>800Gb/s</default></key>
<key id="l" for="edge" attr.name="latency_us"/>
<graph edgedefault="undirected"><node id="n10"/><node id="n1"/><node id="n2"/>
<edge source="n1" target="n2"><data key="b">400Gb/s</data><data key="l">1.5</data></edge>
<edge source="n2" target="n10"/></graph></graphml>"""
NS3 = "3 1 2\n0\n0 1 400Gbps 0.0015ms 0\n0 2 8Gbps 5ns 0.000000\n"
YAML = """topology: [Ring, Switch]  # Fastest first
npus_count: [3, 2]
bandwidth: [3e2, 25]
latency: [100.0, 900]
"""


def graphml(keys, nodes, edges):
    """Each node is its values under `keys`, and each edge its ends and then its values."""

    def data(values):
        return "".join(f'<data key="{k}">{v}</data>' for k, v in zip(keys, values, strict=False))

    body = [f'<node id="{index}">{data(values)}</node>' for index, values in enumerate(nodes)]
    body += [f'<edge source="{a}" target="{b}">{data(rest)}</edge>' for a, b, *rest in edges]
    return f"<graphml><graph>{''.join(body)}</graph></graphml>"


@pytest.fixture
def load(tmp_path):
    def load(content, **options):
        (tmp_path / "g").write_bytes(content if isinstance(content, bytes) else content.encode())
        return Network(f"graph:{tmp_path / 'g'}", **options)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(" ", "\t").encode("utf-16"),
        CLEAN.replace("us", " \xb5s").encode("cp1252"),
        "# source target latency bandwidth\n2 1 {}\n\n1 0 1500 ns 50 GB/s  # slow\n",
        "sep=;\nMy cluster;;;\n;;;\nFrom;To;Latency (us);Bandwidth [Gb/s]\n0;1;1,5;400\n1;2;;\n",
        ',"u","v","throughput_Gbps","latency_ns","note"\n,0.0,1.0,400,1500,"a, b"\n,1,2,,,\n',
        "a,b,400Gb/s,1.5us\nb,c\n",
        "node1 node2 400Gb/s 1.5us\nnode2 node3\n",
        GRAPHML,
        GRAPHML.replace("UTF-8", "UTF-16").encode("utf-16"),
    ],
    ids=range(11),
)
def test_every_spelling_gives_the_same_links(load, content):
    links = load(content)._links
    found = zip(links.source, links.target, links.bandwidth, links.latency, strict=True)
    assert list(found) == [(0, 1, 50, 1500), (1, 0, 50, 1500), (1, 2, 100, 200), (2, 1, 100, 200)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "lists no edges"),
        ("0 1\n2 3\n", "rank 2 is unreachable from rank 0"),
        ("0 1\n1 3\n", "rank 2 is unreachable"),
        ("a b\nc d\n", r"rank 2 \('c'\) is unreachable"),
        ("0 1\n1\n", "line 2: an edge needs two nodes"),
        ("0 1\n1 -2\n", "line 2: a rank is a whole number"),
        ("0 1 400\n", "line 1: the bandwidth '400' has no unit"),
        ("0 1 1Gb/s -1ns\n", "latency '-1ns' is negative"),
        ("0;1;1,500Gb/s\n", "cannot read the bandwidth"),
        ("# switches: 2\n0 2\n1 2\n", "line 1 speaks of a switch"),
        ("from,to,to_type\n0,2,Switch\n1,2,Switch\n", "line 2 speaks of a switch"),
        ("3 2 1 0 2 H100\n0\nsrc dst rate delay error" + NS3[7:], "line 1 has counts as in"),
        (NS3.replace("3 1 2", "3 2 2"), "line 1 counts 2 switches"),
        (NS3.replace("\n0\n", "\n3\n"), "different nodes below 3"),
        (NS3.replace("3 1 2", "3 1 1"), "line 4: ns-3 would skip this link"),
        (NS3.replace("3 1 2", "3 1 3"), "counts 3 links, but the file has 2"),
        (NS3.replace("0 2 ", "0 3 "), "line 4: a link is two nodes below 3"),
        (NS3.replace("3 1 2", "999999999 1 2"), "nodes are past the limit"),
        (YAML.replace("25", "tbd"), "line 3: cannot read the bandwidth 'tbd'"),
        (YAML.replace("Ring", "Mesh"), "line 1: a topology is Ring, Switch or"),
        (YAML.replace(", 900", ""), "bandwidth has 2, latency has 1"),
        (YAML + "latency: [1, 1]", "line 5: latency comes twice"),
        (YAML.replace("900", "[900]"), "line 4: latency must be a plain list"),
        (YAML.replace("900]", "900"), "not valid YAML: .* line 4"),
        (YAML + "a: " + "[" * 2000, "nested too deeply"),
        (GRAPHML.replace("latency_us", "capacity"), "'bandwidth' and 'capacity' both give"),
        ("<graphml>" + "<a>" * 100, "nest deeper than the limit"),
        ("0 1" + "\n" * (1 << 21), "more than 1,048,576 lines"),
        ("0 1" + " -" * (1 << 16), "line 1 is longer than the limit"),
        ("0;1;1.600Gb/s;1,5us\n", "'1.600Gb/s' is ambiguous"),
        ("0 0\n", "to itself"),
        ("a b\nb NaN\n", "line 2: 'NaN' marks a missing value"),
        ("0,1\nn/a,1\n", "line 2: 'n/a' marks a missing value"),
        ("from,to\n0,#REF!\n0,1\n", "line 2: '#REF!' marks a missing value"),
        ("0 1\nthe end\n", "line 2: 'end' is no rank"),
        ("from,to,bandwith\n0,1,4\n", "Did you mean bandwidth"),
        (b"PK\x03\x04", "save the sheet as CSV"),
        ('<!DOCTYPE g [<!ENTITY a "b">]><graphml/>', "entities are not allowed"),
        (GRAPHML[:-5], "not well-formed"),
        (GRAPHML.replace('"undirected"', '"directed"'), "rank 0 .* is unreachable"),
        (GRAPHML.replace('<node id="n2"/>', ""), "'n2' is not declared"),
    ],
    ids=range(41),
)
def test_bad_files_are_explained(load, content, message):
    with pytest.raises(ValueError, match=message):
        load(content)


@pytest.mark.parametrize(
    "content",
    [
        NS3,
        NS3.replace("3 1 2", "3 2 1 0 2 H100"),
        "My cluster\r\n\r\n" + NS3.replace("\n", " # note\r\n").replace(" ", "\t"),
        NS3 + "0 3 8Gbps 5ns 0\n\nFirst line: the counts\n",
    ],
    ids=["hpcc", "simai", "typed", "trailing"],
)
def test_the_numbered_switches_of_ns3_are_no_ranks(load, content):
    graph = load(content)._graph
    assert (graph.ranks, graph.names) == (2, ("1", "2", "0"))
    assert graph.edges == ((0, 2, 50, 1500), (1, 2, 1, 5), (2, 0, 50, 1500), (2, 1, 1, 5))
    assert graph.machine == (2 if "H100" in content else 0)


def test_two_spellings_of_a_name_get_a_warning(load):
    with pytest.warns(RuntimeWarning, match="'top' and 'Top' are read as two nodes"):
        load("0 Top\n1 top\n0 1\n")


@pytest.mark.parametrize(
    ("old", "new"), [(" ", ","), (" ", ";"), ("ms 0", "ms"), ("Gbps", " Gbps"), ("2\n0\n", "2 0\n")]
)
def test_another_layout_of_ns3_is_not_taken_for_an_edge_list(load, old, new):
    with pytest.raises(ValueError, match=r"line 1 has counts as in an ns-3 topology, but not its"):
        load(NS3.replace(old, new))


def test_each_switch_of_ns3_may_have_its_own_line(load):
    switches = "".join(f"{node}\n" for node in range(2, 40))
    links = "".join(f"{node} 39 8Gbps 5ns 0\n" for node in range(39))
    assert load(f"40 38 39\n{switches}{links}").ranks == 2


def test_ns3_needs_no_switch(load):
    assert load("2 0 1\n\n0 1 8Gbps 5ns 0")._graph.edges == ((0, 1, 1, 5), (1, 0, 1, 5))


def test_astra_sims_ranks_keep_their_numbers(load):
    network = load(YAML)
    assert network.shape == (2, 3)
    edges = network._graph.edges
    assert [e[1:] for e in edges if e[0] == 0] == [(1, 300, 100), (2, 300, 100), (6, 25, 900)]
    assert [e[1:] for e in edges if e[0] == 6] == [(0, 25, 900), (3, 25, 900)]


@pytest.mark.parametrize(
    ("key", "rank", "switch"),
    [
        ("is_switch", "false", "True"),
        ("role", "", "Core switch"),
        ("type", "GPU", "leaf"),
        ("switch", "no", "yes"),
        ("switch", "0.0", "1.0"),
    ],
)
def test_graphml_marks_numbered_switches(load, key, rank, switch):
    network = load(graphml([key], [[switch], [rank], [rank]], [(0, 1), (0, 2)]))
    assert (network.ranks, network._graph.names) == (2, ("1", "2", "0"))


@pytest.mark.parametrize(("rank", "switch"), [("", "ToR"), ("terminal", "router")])
def test_a_node_that_may_be_a_switch_is_not_taken_for_a_rank(load, rank, switch):
    with pytest.raises(ValueError, match="'0' has the type of a switch"):
        load(graphml(["type"], [[switch], [rank], [rank]], [(0, 1), (0, 2)]))
    assert load(graphml(["type"], [[switch]] * 2, [(0, 1)])).ranks == 2


def test_the_topology_zoo_has_units_apart_and_loops(load):
    keys = ["LinkSpeed", "LinkSpeedUnits", "LinkSpeedRaw"]
    edges = [(0, 1, 8, "G", 8e9), (1, 2, 800, "M"), (2, 2)]
    assert load(graphml(keys, [[]] * 3, edges))._links.bandwidth.tolist() == [1, 1, 0.1, 0.1]


def test_only_the_zoos_sites_may_have_no_link(load):
    text = graphml([], [[]] * 3, [(0, 2)])
    with pytest.raises(ValueError, match="rank 1 is unreachable"):
        load(text)
    keys = '<key id="a" attr.name="Network"/><key id="b" attr.name="GeoExtent"/>'
    with pytest.warns(RuntimeWarning, match=r"left out: 1$"):
        assert load(text.replace("<graph>", f"{keys}<graph>"))._graph.names == ("0", "2")


@pytest.mark.parametrize(
    "content",
    [
        "0 1 16Gb/s\n0 1 8Gb/s\n",
        "0 1 8Gb/s\n1 0 16Gb/s\n0 1 16Gb/s\n1 0 8Gb/s\n",
        "2 0 2\n0 1 8Gbps 200ns 0\n1 0 16Gbps 200ns 0\n",
        graphml(["bandwidth"], [[]] * 2, [(0, 1, "8Gb/s"), (1, 0, "16Gb/s")]),
    ],
    ids=range(4),
)
def test_a_repeated_edge_is_a_parallel_link(load, content):
    links = load(content)._links
    assert (links.source.tolist(), links.bandwidth.tolist()) == ([0, 0, 1, 1], [1, 2, 1, 2])


@pytest.mark.timeout(30)
def test_many_defaults_are_not_copied_to_each_edge(load):
    keys = "".join(f'<key id="k{k}"><default>1</default></key>' for k in range(20_000))
    text = graphml([], [[]] * 2, [(0, 1)] * 20_000).replace("<graph>", f"{keys}<graph>")
    assert len(load(text)._links) == 40_000


def test_routes_take_the_least_latency_and_avoid_named_links(load):
    text = "0 1 9us\n0 top-1\n1 top-1\n"
    assert route(load(text), 0, 1).hops.tolist() == [2]
    assert route(load(text, down_links="top-1-1"), 0, 1).hops.tolist() == [1]


@pytest.mark.parametrize("topology", ["ring:8", "switch:8"])
def test_a_graph_times_like_the_topology_it_draws(load, topology):
    graph = load("".join(f"{r} {(r + 1) % 8 if 'ring' in topology else 's'}\n" for r in range(8)))
    schedule = tercet.schedule("alltoall", "direct", 8)
    drawn, built = (analyse(schedule, net).at(10**6).time for net in (graph, Network(topology)))
    assert drawn == pytest.approx(built)
