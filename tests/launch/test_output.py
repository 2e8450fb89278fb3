import random

import pytest

from tercet.launch.output import Console


class Screen:
    """A console on a clock that the test moves."""

    def __init__(self, tagged=False):
        self.text, self.now = bytearray(), 0.0
        self.console = Console(self.text.extend, tagged=tagged, clock=lambda: self.now)

    def write(self, rank, data):
        self.console.feed(rank, data)
        self.console.show_due()

    def wait(self, seconds):
        self.now += seconds
        return self.console.show_due()


def test_a_partial_line_shows_soon_and_holds_others_back_until_it_ends():
    screen = Screen()
    screen.write(0, b"Loading... ")
    screen.write(1, b"first\n")
    assert screen.text == b"first\n"
    assert screen.wait(0.1) is None
    screen.write(1, b"second\n")
    assert screen.text == b"first\nLoading... "
    screen.write(0, b"done\n")
    assert screen.text == b"first\nLoading... done\nsecond\n"


def test_patience_keeps_the_line_of_a_rank_that_waits_for_a_core():
    screen = Screen()
    screen.console.patience = 16
    screen.write(0, b"first")
    screen.wait(1)
    screen.write(1, b"second\n")
    screen.wait(5)
    screen.write(0, b"\n")
    assert screen.text == b"first\nsecond\n"


def test_a_line_that_stays_open_is_ended_for_the_others():
    screen = Screen(tagged=True)
    screen.write(0, b"Name? ")
    screen.wait(0.1)
    screen.write(1, b"hello\n")
    screen.wait(screen.wait(0) + 1e-9)
    screen.write(0, b"Ada\n")
    assert screen.text == b"[0] Name? \n[1] hello\n[0] Ada\n"


def test_held_output_is_bounded():
    screen = Screen()
    for _ in range(20):
        screen.write(0, bytes(1 << 20))
    assert len(screen.text) >= 12 << 20


@pytest.mark.parametrize("seed", range(20))
def test_lines_cut_anywhere_come_out_whole(seed):
    rng = random.Random(seed)
    lines = [[b"%d" % r * rng.randrange(20) + b"\n" for _ in range(8)] for r in range(4)]
    unsent = {rank: b"".join(own) for rank, own in enumerate(lines)}
    screen = Screen(tagged=True)
    while unsent:
        rank, count = rng.choice(list(unsent)), rng.randrange(1, 25)
        screen.write(rank, unsent[rank][:count])
        unsent[rank] = unsent[rank][count:]
        if not unsent[rank]:
            del unsent[rank]
        screen.wait(rng.uniform(0, 0.04))
    screen.console.flush()
    shown = screen.text.splitlines(keepends=True)
    for rank, own in enumerate(lines):
        assert [line[4:] for line in shown if line.startswith(b"[%d] " % rank)] == own
