"""The message-passing examples, each against a result that NumPy computes in one process."""

import json
import math
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(script, ranks, *arguments):
    """Under --strict, so that no example teaches a habit that only happens to work."""
    launcher = ["-m", "tercet", "run", "-n", str(ranks), "--strict"] if ranks > 1 else []
    command = [sys.executable, *launcher, EXAMPLES / script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("ranks", [1, 6])
def test_heat_equation(tmp_path, ranks):
    run("heat_equation.py", ranks, "--cells", 17, "--steps", 40, "--save", tmp_path / "plate.npy")
    plate = np.zeros((19, 19))
    plate[0] = 100
    for _ in range(40):
        curvature = np.diff(plate, 2, axis=0)[:, 1:-1] + np.diff(plate, 2, axis=1)[1:-1]
        plate[1:-1, 1:-1] += 0.2 * curvature
    assert plate[1:-1, 1:-1].min() > 0  # The heat has crossed every border between tiles.
    np.testing.assert_allclose(np.load(tmp_path / "plate.npy"), plate[1:-1, 1:-1], rtol=1e-12)


@pytest.mark.parametrize(("ranks", "chunk"), [(1, 700), (3, 97), (4, 3000)])
def test_manager_with_workers(ranks, chunk):
    numbers = np.arange(2, 5000)
    divisors = np.arange(2, 71)[:, None]
    primes = np.all((numbers % divisors != 0) | (numbers == divisors), axis=0).sum()
    out = run("manager_workers.py", ranks, "--below", 5000, "--chunk", chunk)
    assert out == f"{primes} primes below 5000, from {math.ceil(len(numbers) / chunk)} tasks\n"


@pytest.mark.parametrize("count", [2, 30_001])
def test_sample_sort(tmp_path, count):
    keys = np.random.default_rng(1).integers(-500, 500, count)
    np.save(tmp_path / "keys.npy", keys)
    out = run("sample_sort.py", 3, tmp_path / "keys.npy", "--save", tmp_path / "sorted.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "sorted.npy"), np.sort(keys), strict=True)
    shares = [int(share) for share in re.findall(r"(\d+) keys", out)]
    assert sum(shares) == count
    assert max(shares) <= 0.4 * count + 1


def test_weighted_mean(tmp_path):
    table = np.random.default_rng(2).normal(5, 3, (13, 3))
    np.save(tmp_path / "table.npy", table)
    lines = run("weighted_mean.py", 4, tmp_path / "table.npy").splitlines()
    found = {name: json.loads(value) for name, value in (line.split(": ") for line in lines)}
    assert found["rows on each rank"] == [0, 3, 4, 6]
    np.testing.assert_allclose(found["weighted mean"], table.mean(axis=0), rtol=1e-14)
    assert found["from the exact sum"] == [math.fsum(column) / 13 for column in table.T]
    assert not np.allclose(found["mean of the means"], table.mean(axis=0))


def test_overlapped_training(tmp_path):
    out = run("overlapped_training.py", 3, "--steps", 30, "--save", tmp_path / "weights.npz")
    x, y, (a, b, c) = runpy.run_path(str(EXAMPLES / "overlapped_training.py"))["make_problem"]()
    losses = []
    for _ in range(30):
        first = np.tanh(x @ a)
        second = np.tanh(first @ b)
        losses.append(np.mean((second @ c - y) ** 2))
        at_c = 2 * (second @ c - y) / len(x)
        at_b = at_c @ c.T * (1 - second**2)
        at_a = at_b @ b.T * (1 - first**2)
        a, b, c = a - 0.05 * x.T @ at_a, b - 0.05 * first.T @ at_b, c - 0.05 * second.T @ at_c
    assert losses[-1] < losses[0] / 5
    assert out == f"step 0: loss {losses[0]:.6f}\nstep 29: loss {losses[-1]:.6f}\n"
    with np.load(tmp_path / "weights.npz") as saved:
        for found, expected in zip(saved.values(), (a, b, c), strict=True):
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)
