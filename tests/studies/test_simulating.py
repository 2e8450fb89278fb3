import json

import pytest

import tercet
from tercet.algorithms.hops import whole_vector
from tercet.schedules.builder import assemble
from tercet.schedules.symmetry import shift

LATENCY = tercet.schedule("allreduce", "trivance-latency", 27)


def test_the_parts_are_those_of_the_closed_form():
    result = tercet.simulate(LATENCY, tercet.Network("ring:27"), "2KiB")
    hops = 1 + 3 + 9
    assert result.delay_us == pytest.approx(3 * 1.5)
    assert result.distance_us == pytest.approx(hops * 0.2)
    assert result.transmission_us == pytest.approx(hops * 2048 / 100e3)
    assert result.time_us == pytest.approx(7.366, abs=1e-3)
    assert result.busiest_link.bytes == pytest.approx(hops * 2048)
    assert 0 < result.lower_bound_us < result.time_us
    assert (result.steps, result.max_messages_per_step, result.packets) == (3, 2, None)
    assert (result.reconfigure_before, result.circuits) == ([], [])


def test_attributes_are_the_json_keys_and_the_text_has_the_time():
    for model, own, foreign in [
        ("analytic", "delay_us", "packets"),
        ("packet", "packets", "delay_us"),
    ]:
        result = tercet.simulate(LATENCY, "ring:27", 2048, model)
        row = json.loads(json.dumps(result.as_dict()))
        assert own in row
        assert foreign not in row
        assert all(hasattr(result, key) for key in row)
        assert f"{result.time_us:.3f} us" in str(result)


def test_packets_of_a_run_that_nothing_contends():
    bucket = tercet.schedule("allreduce", "bucket", 8)
    result = tercet.simulate(bucket, 8, 16 * 8192, model="packet")
    assert result.packets == 14 * 8 * 2
    assert result.time_us == pytest.approx(14 * (1.5 + 0.2 + 8192 / 100e3))


def test_an_optical_network_is_rewired_in_both_models():
    bruck = tercet.schedule("alltoall", "bruck", 64)
    network = tercet.Network(
        "optical:64", one_way=True, hop_latency="1us", step_delay="1.7us", reconfig_delay="100us"
    )
    result = tercet.simulate(bruck, network, "4MiB")
    assert result.time_us == pytest.approx(407.94, abs=0.01)
    assert (result.reconfigure_before, result.rewiring_us) == ([2, 4], 200)
    assert [(run.first_step, run.stride) for run in result.circuits] == [(0, 1), (2, 4), (4, 16)]
    packets = tercet.simulate(bruck, network, "4MiB", "packet")
    assert packets.reconfigure_before == [2, 4]
    assert packets.time_us == pytest.approx(result.time_us, rel=0.05)


def test_any_network_with_the_rank_count_will_do():
    assert tercet.simulate(LATENCY, "switch:27", 0).time_us == pytest.approx(3 * (1.5 + 0.4))
    with pytest.raises(ValueError, match="27 ranks, but ring:9 has 9"):
        tercet.simulate(LATENCY, "ring:9", 1)


def test_a_wrong_schedule_is_not_timed_even_under_a_catalogue_name():
    wrong = assemble("allreduce", "trivance-latency", (9,), [whole_vector(shift(9), [[1, 8]])])
    with pytest.raises(tercet.ScheduleError):
        tercet.simulate(wrong, 9, 100)
    assert tercet.simulate(wrong, 9, 100, verify=False).steps == 1


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("trivance", 27, 1), TypeError, "needs a Schedule"),
        ((LATENCY, 27, -1), ValueError, "size -1 is negative"),
        ((LATENCY, 27, float("nan")), TypeError, "nan"),
        ((LATENCY, 27, 1, "fluid"), ValueError, "'fluid'"),
        ((LATENCY, tercet.Network(27, buffer="64KiB"), 1), ValueError, "buffer"),
        ((LATENCY, 27, "100TiB", "packet"), ValueError, "analytic model"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        tercet.simulate(*arguments)
