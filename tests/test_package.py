"""What importing and building the package may do."""

import json
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import tercet

ROOT = Path(__file__).parent.parent

PROBE = """
import json, os, signal, sys

def state():
    return {
        "threads": len(os.listdir("/proc/self/task")),
        "files": sorted(os.listdir("/proc/self/fd")),
        "shared memory": [line for line in open("/proc/self/maps") if "rw-s" in line],
        "handlers": [repr(signal.getsignal(number)) for number in signal.valid_signals()],
        "environment": dict(os.environ),
    }

started = []
STARTS = ("os.fork", "os.posix_spawn", "os.system", "subprocess.Popen", "socket.bind")
sys.addaudithook(lambda event, _: started.append(event) if event in STARTS else None)
before = state()
exec(sys.argv[1])
print(json.dumps([before, state(), started, [name.split(".")[0] for name in sys.modules]]))
"""


@pytest.mark.parametrize("statement", ["import tercet", "from tercet import *"])
def test_import_loads_nothing_heavy_and_starts_nothing(statement):
    done = subprocess.run(
        [sys.executable, "-c", PROBE, statement],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # Or NumPy starts threads of its own.
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert done.returncode == 0, done.stderr
    before, after, started, modules = json.loads(done.stdout)
    assert not {"torch", "mpi4py", "matplotlib", "typer", "click", "rich"} & set(modules)
    assert after == before
    assert started == []


def test_no_module_shadows_a_public_name():
    assert not {module.name for module in pkgutil.iter_modules(tercet.__path__)} & {*tercet.__all__}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("CXX=no-such-compiler", "needs a C++ compiler, and CXX=no-such-compiler was not found"),
        ("CXX=false", "needs C++20, which false cannot compile"),
        ("PYTHON=no-such-python", "needs Python 3.11 or later"),
    ],
)
def test_missing_tool_gets_a_plain_message(tmp_path, setting, message):
    home = tmp_path / "venv"
    command = ["make", "-C", ROOT, "demo", f"VENV={home}", f"PYTHON={sys.executable}", setting]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not home.exists()
