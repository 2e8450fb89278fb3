"""Groups of plain subprocesses, whose allgather goes through pipes to the test."""

import json
import socket
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import pytest

import tercet
from tercet.launch import linux
from tercet.launch.rendezvous import form_group

MEMBER = """
import json, os, signal, sys, tercet, numpy as np
from multiprocessing.connection import Connection
from tercet import Communicator
from tercet.launch.relay import Relay
from tercet.launch import linux
from tercet.launch.rendezvous import form_group

signal.alarm(20)
rank, size, *sockets = map(int, sys.argv[1:])
timeout = 15

def allgather(data):
    print(data.decode(), flush=True)
    return [each.encode() for each in json.loads(input())]

class Wire:
    peers = [Connection(fd) for fd in sockets]
    def send(self, peer, message):
        self.peers[peer].send_bytes(message)
    def receive(self, peer):
        return np.frombuffer(bytearray(self.peers[peer].recv_bytes()), np.uint8)

connect = lambda: Relay(Wire())
after = lambda comm: None
{setup}
try:
    comm = Communicator._of(form_group(rank, size, allgather, timeout=timeout, connect=connect))
    after(comm)
    print("=", json.dumps([comm._context.machines, comm.allreduce(10**rank)]), flush=True)
except Exception as error:
    print("=", json.dumps(f"{{type(error).__name__}}: {{error}}"), flush=True)
"""


def run_members(size, setup="", between=lambda step, messages: None):
    """Each member's outcome. `between` sees the messages of each exchange before they do."""
    command = [sys.executable, "-c", MEMBER.format(setup=textwrap.dedent(setup))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        ends = {}
        for low in range(size):
            for high in range(low, size):
                ends[low, high], ends[high, low] = socket.socketpair()
        members = []
        for rank in range(size):
            fds = [ends[rank, peer].fileno() for peer in range(size)]
            words = [*command, *map(str, (rank, size, *fds))]
            members.append(stack.enter_context(subprocess.Popen(words, pass_fds=fds, **pipes)))
        for end in ends.values():
            end.close()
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
    assert run_members(4, setup) == [[[0, 1, 0, 1], 1111]] * 4


def test_ranks_can_pretend_to_be_machines():
    assert run_members(3, "os.environ['TERCET_RANKS_PER_MACHINE'] = '2'") == [[[0, 0, 1], 111]] * 3
    (outcome,) = run_members(1, "os.environ['TERCET_RANKS_PER_MACHINE'] = 'two'")
    assert "TERCET_RANKS_PER_MACHINE must be a number of ranks from 1 up, not 'two'" in outcome


def test_a_relay_reports_a_broken_connection():
    setup = """
        os.environ['TERCET_RANKS_PER_MACHINE'] = '1'
        after = lambda comm: rank and (print('= "gone"', flush=True), os._exit(0))
    """
    assert "rank 1 failed with a lost connection" in run_members(2, setup)[0]


def test_members_of_different_versions_do_not_join():
    outcomes = run_members(2, "from tercet import _core; _core.LAYOUT += rank")
    assert outcomes == ["Error: rank 0 has another version of Tercet than rank 1"] * 2


def test_a_caller_without_the_token_gets_nothing_and_delays_nobody():
    addresses = []
    with linux.local_socket() as silent, linux.local_socket() as wrong:

        def call_the_leader(step, messages):
            if step == 0:
                addresses.extend(map(address_of, messages))
                silent.connect(addresses[0])
                wrong.connect(addresses[0])
                wrong.send(b"0" * 32 + b" 1")

        assert run_members(2, between=call_the_leader) == [[[0, 0], 11]] * 2
        assert linux.receive_descriptor(wrong) is None
    assert not any(each[1:] in Path("/proc/net/unix").read_text() for each in addresses)


def test_another_users_process_is_not_a_neighbour():
    outcomes = run_members(2, "linux.os.geteuid = lambda: 54321")
    assert outcomes == [[[0, 1], 11]] * 2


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
