import numpy as np
import pytest

from tercet import schedule
from tercet.algorithms.registry import build, lookup, names, variants
from tercet.schedules.collectives import Collective


def test_a_family_stands_for_both_variants_and_a_full_name_for_itself():
    allreduce = Collective.ALLREDUCE
    assert variants(allreduce, "trivance") == ("trivance-latency", "trivance-bandwidth")
    assert variants(allreduce, "bruck3") == ("bruck3-latency", "bruck3-bandwidth")
    assert variants(allreduce, "bruck") == ("bruck",)
    assert variants(allreduce, "swing-latency") == ("swing-latency",)
    assert variants(allreduce, "direct") == ("direct",)


@pytest.mark.parametrize("topology", [6, np.int32(6), "6", "ring:6", " Ring:6 ", "torus:6", [6]])
def test_every_spelling_reaches_the_same_cached_schedule(topology):
    built = build(Collective.REDUCE_SCATTER, "ring", (6,))
    assert schedule("Reduce_Scatter", "ring", topology) is built


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("alreduce", "ring", 4), ValueError, "Did you mean 'allreduce'"),
        ((3, "ring", 4), TypeError, "not 3"),
        (("allreduce", "trivanse", 4), ValueError, "Did you mean 'trivance'"),
        (("alltoall", "ring", 4), ValueError, "Choose from: .*bruck"),
        (("allreduce", "swing", 4), ValueError, "name 'swing-latency' or 'swing-bandwidth'"),
        (("allreduce", ["ring"], 4), TypeError, r"not \['ring'\]"),
        (("allreduce", "ring", 0), ValueError, "at least 1, not 0"),
        (("allreduce", "ring", 2.0), TypeError, "not 2.0"),
        (("allreduce", "ring", True), TypeError, "not True"),
        (("allreduce", "ring", 10**12), ValueError, "at most 65536 ranks"),
        (("allreduce", "ring", "donut:4"), ValueError, "not 'donut'"),
        (("allreduce", "ring", "torus:4xb"), ValueError, "'b' is not a positive whole number"),
        (("allreduce", "ring", "ring:4x4"), ValueError, "write 'torus:4x4'"),
        (("allreduce", "direct-latency", 4096), ValueError, "ring:4096: it takes at most 2048"),
        (("allreduce", "swing-bandwidth", 4097), ValueError, "if a side is odd"),
        (("allgather", "swing", "torus:63x63"), ValueError, "if a side is odd"),
        (("allreduce", "rabenseifner", 65_535), ValueError, "if a side is not a power of two"),
        (("broadcast", "scatter-allgather", 4097), ValueError, "at most 4096 ranks"),
        (("gather", "chain", 2049), ValueError, "at most 2048 ranks"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        schedule(*arguments)


def test_every_entry_has_a_summary_of_one_line():
    for collective in Collective:
        for name in names(collective):
            assert len(lookup(collective, name).summary.splitlines()) == 1
