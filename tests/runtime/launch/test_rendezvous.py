"""Groups of plain subprocesses, whose allgather goes through pipes to the test."""

import json
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

import tercet
from tercet.runtime.launch import linux
from tercet.runtime.launch.rendezvous import form_group

MEMBER = """
import json, signal, sys, tercet
from tercet.runtime.launch import linux
from tercet.runtime.launch.rendezvous import form_group

signal.alarm(20)
rank, size = map(int, sys.argv[1:])
timeout = 15

def allgather(data):
    print(data.decode(), flush=True)
    return [each.encode() for each in json.loads(input())]

{setup}
try:
    comm, machines = form_group(rank, size, allgather, timeout=timeout)
    print("=", json.dumps([machines, comm.rank, comm.allreduce(10**rank)]), flush=True)
except Exception as error:
    print("=", json.dumps(f"{{type(error).__name__}}: {{error}}"), flush=True)
"""


def run_members(size, setup="", between=lambda step, messages: None):
    """Each member's outcome. `between` sees the messages of each exchange before they do."""
    command = [sys.executable, "-c", MEMBER.format(setup=textwrap.dedent(setup))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        members = [
            stack.enter_context(subprocess.Popen([*command, str(rank), str(size)], **pipes))
            for rank in range(size)
        ]
        for step in range(4):
            lines = [member.stdout.readline().strip() for member in members]
            if lines[0].startswith("="):
                break
            between(step, lines)
            for member in members:
                print(json.dumps(lines), file=member.stdin, flush=True)
    return [json.loads(line[1:]) for line in lines]


def address_of(message):
    return linux.local_address(json.loads(message)[-1]["name"])


def test_members_find_who_shares_their_machine():
    # Addresses that mean nothing to the other half, as between two machines.
    setup = r"linux.local_address = lambda name: f'\0tercet-{rank % 2}-{name}'"
    machines = [[0, 2], [1, 3]]
    assert run_members(4, setup) == [
        [machines, 0, 101],
        [machines, 0, 1010],
        [machines, 1, 101],
        [machines, 1, 1010],
    ]


def test_a_caller_without_the_token_gets_nothing_and_delays_nobody():
    addresses = []
    with linux.local_socket() as silent, linux.local_socket() as wrong:

        def call_the_leader(step, messages):
            if step == 0:
                addresses.extend(map(address_of, messages))
                silent.connect(addresses[0])
                wrong.connect(addresses[0])
                wrong.send(b"0" * 32 + b" 1")

        assert run_members(2, between=call_the_leader) == [[[[0, 1]], r, 11] for r in range(2)]
        assert linux.receive_descriptor(wrong) is None
    assert not any(each[1:] in Path("/proc/net/unix").read_text() for each in addresses)


def test_another_users_process_is_not_a_neighbour():
    outcomes = run_members(2, "linux.os.geteuid = lambda: 54321")
    assert outcomes == [[[[0], [1]], 0, 1], [[[0], [1]], 0, 10]]


def test_one_members_failure_reaches_the_others():
    setup = """
        def refuse():
            raise OSError("no sockets")
        if rank == 1:
            linux.local_socket = refuse
    """
    assert run_members(2, setup) == [
        "PeerLostError: rank 1 could not join the group: OSError: no sockets",
        "OSError: no sockets",
    ]


def test_a_member_that_never_calls_is_named_at_the_deadline():
    def allgather(data):
        _, size, failure, value = json.loads(data)
        return [data, json.dumps([1, size, failure, value]).encode()]

    with pytest.raises(tercet.TimeoutError, match="rank 1 did not fetch"):
        form_group(0, 2, allgather, timeout=0.05)


def test_a_wrong_size_or_rank_is_refused():
    with pytest.raises(tercet.MismatchError, match=r"sizes \[2\]"):
        form_group(0, 2, lambda data: [data])
    with pytest.raises(ValueError, match="rank is 2 and size is 2"):
        form_group(2, 2, lambda data: [data])
