from dataclasses import replace
from xml.etree import ElementTree

import tercet
from tercet.proof.verifier import examine
from tercet.runtime.diagnose.stats import RankStats, SiteStats, Stats

NAME = "<script>&$x$"


def shown(result):
    """The pieces of text in a display, which must be well formed."""
    tree = ElementTree.fromstring(result._repr_html_().replace("&nbsp;", " "))
    assert tree.find(".//script") is None
    return ["".join(node.itertext()) for node in tree.iter() if node.tag in ("b", "td", "p")]


def test_a_schedule_its_proof_and_its_time():
    schedule = replace(tercet.schedule("allreduce", "trivance-latency", 9), name=NAME)
    title = f"allreduce by {NAME} on ring:9"
    assert shown(schedule)[:4] == [title, "0", "shift", "1, 8 | 3, 6"]
    assert shown(tercet.verify(schedule))[:3] == [f"{title}: correct", "ranks", "9"]
    for model in ("analytic", "packet"):
        result = tercet.simulate(schedule, 9, "1MiB", model)
        assert NAME in shown(result)[0]
        assert shown(result)[1:3] == ["time", f"{result.time_us:.3f} us"]


def test_a_wrong_schedule_shows_its_counterexample():
    report = examine(replace(tercet.schedule("reduce", "binomial", 4), collective="allreduce"))
    assert shown(report)[0].endswith("WRONG")
    assert shown(report)[-1] == str(report.errors[-1])


def test_a_network():
    _, *cells = shown(tercet.Network("fattree:4x2", bandwidth="100Gb/s"))
    facts = dict(zip(cells[::2], cells[1::2], strict=True))
    assert (facts["switches"], facts["directed links"], facts["bandwidth"]) == (
        "6",
        "32",
        "100Gb/s",
    )
    assert "reconfig delay" not in facts
    assert "reconfig delay" in shown(tercet.Network("optical:9"))


def test_a_plan():
    plan = tercet.plan("allreduce", "ring:9", "128KiB")
    assert {plan.explanation, f"{plan.gain:.2f}x"} <= set(shown(plan))


def test_stats():
    ranks = RankStats(0, 5, 80, 3.0, 0.0, 0.5), RankStats(1, 5, 80, 1.0, 2.0, 0.5)
    cells = shown(Stats(ranks, (SiteStats(0, 5, 80, 3.0, 0.0, 0.5, NAME, "allreduce"),), 0))
    assert cells[7:13] == ["1", "5", "80", "1.0000", "2.0000", "0.5000"]
    assert cells[13] == NAME
    assert cells[-1].startswith("The straggler is rank 0")
