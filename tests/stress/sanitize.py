"""Builds the C++ with sanitizers, apart from the usual build, and runs tests on it.

    python tests/stress/sanitize.py                       both builds, on the tests chosen below
    python tests/stress/sanitize.py thread -- -k reads    one build, with arguments for pytest

Every process writes its reports to a file, and any such file fails the run. An exit status would
not do, since many tests expect a rank to die.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD_SECONDS = TEST_SECONDS = 1800

FLAGS = {
    "address": "-fsanitize=address,undefined -fno-sanitize-recover=all",
    "thread": "-fsanitize=thread -Wno-tsan",
}
RUNTIMES = {"address": "libasan.so", "thread": "libtsan.so"}
RUNNABLE = "not RLIMIT_AS"  # A sanitizer reserves terabytes of addresses.
# An editable install has an import hook, which would come before PYTHONPATH.
WITHOUT_EDITABLE_INSTALL = """import sys
sys.meta_path[:] = [hook for hook in sys.meta_path if "tercet" not in type(hook).__module__]
"""


def runtime_tests(names):
    return [f"tests/runtime/test_{name}.py" for name in names.split()]


TESTS = {
    "address": [
        "tests/core",
        "tests/simulation/test_packet.py",
        "tests/simulation/test_packet_graph.py",
        "tests/integrations/mpi/test_collectives.py",
        "tests/integrations/mpi/test_messages.py",
        "tests/launch/test_rendezvous.py::test_a_relay_reports_a_broken_connection",
        *runtime_tests("collectives layouts shared_arrays repeated_calls engine exact_terms exact"),
        *runtime_tests("messages requests subgroups bad_arguments mismatches random_programs"),
        *runtime_tests("staging growth single_copy pickles threads buffering"),
        *runtime_tests("nonblocking_collectives object_collectives object_messages"),
    ],
    "thread": [
        *runtime_tests("shared_arrays messages requests subgroups staging threads"),
        "tests/integrations/mpi/test_messages.py",
    ],
}


def run(command, seconds, **options):
    """Whether the command succeeds in time. If it is late, its whole process group is ended."""
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **options) as process:
        try:
            if status := process.wait(seconds):
                print(f"ended with status {status}: {command}")
            return not status
        except subprocess.TimeoutExpired:
            print(f"not finished after {seconds} s: {command}")
            return False
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)


def output_of(*command):
    return subprocess.check_output(command, text=True, timeout=60).strip()


def build(kind, folder):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    configure = [
        *("cmake", "-S", ROOT, "-B", folder, "-G", "Ninja", "--log-level=WARNING"),
        "-DCMAKE_BUILD_TYPE=None",  # Which has no link-time optimisation, and keeps symbols.
        "-DCMAKE_CXX_COMPILER=g++",
        f"-DCMAKE_CXX_FLAGS=-O1 -g1 -fno-omit-frame-pointer {FLAGS[kind]}",
        f"-DCMAKE_PROJECT_INCLUDE={ROOT}/tests/stress/sanitized.cmake",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dnanobind_DIR={output_of(sys.executable, '-m', 'nanobind', '--cmake_dir')}",
    ]
    cores = str(len(os.sched_getaffinity(0)))
    for command in (configure, ["cmake", "--build", folder, "-j", cores]):
        if not run(command, BUILD_SECONDS, env=os.environ | {"PATH": path}):
            sys.exit(f"the {kind} build failed")


def assemble(folder):
    """Leaves a copy of the package, with the sanitized modules, in folder/site."""
    package = folder / "site" / "tercet"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "src" / "tercet", package, ignore=shutil.ignore_patterns("*.so"))
    for module in folder.glob("_*.so"):
        shutil.copy(module, package)
    (package.parent / "sitecustomize.py").write_text(WITHOUT_EDITABLE_INSTALL)


def environment(kind, folder):
    # Python is not linked to the C++ library, whose `throw` the sanitizer must find at its start.
    libraries = [
        output_of("g++", f"-print-file-name={n}") for n in (RUNTIMES[kind], "libstdc++.so")
    ]
    common = f"log_path={folder}/reports/report:allocator_may_return_null=1"
    return os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "PYTHONPATH": str(folder / "site"),
        "PYTHONMALLOC": "malloc" if kind == "address" else "pymalloc",  # Pools hide stale objects.
        "OPENBLAS_NUM_THREADS": "1",
        # Python frees little at exit, so leaks are left to endurance.py.
        "ASAN_OPTIONS": f"{common}:detect_leaks=0:handle_abort=1:malloc_context_size=8",
        # Beside the address sanitizer this one prints only to stderr, but its abort is filed.
        "UBSAN_OPTIONS": f"{common}:abort_on_error=1:print_stacktrace=1",
        # Python and NumPy are not instrumented, so only half of their ordering could be seen.
        "TSAN_OPTIONS": f"{common}:ignore_noninstrumented_modules=1:report_thread_leaks=0"
        ":atexit_sleep_ms=0:die_after_fork=0",
    }


def check(kind, folder, pytest_arguments):
    assemble(folder)
    shutil.rmtree(folder / "reports", ignore_errors=True)
    (folder / "reports").mkdir()
    env = environment(kind, folder)
    is_ours = f"import tercet._core as core; assert core.__file__.startswith({str(folder)!r})"
    if not run([sys.executable, "-c", is_ours], 60, env=env):
        sys.exit(f"Python does not load the {kind} build in {folder}")
    pytest = [sys.executable, "-m", "pytest", "-q", "-n", "2", "-p", "no:cacheprovider"]
    if pytest_arguments:
        commands = [[*pytest, *pytest_arguments]]
    elif kind == "thread":
        # This sanitizer cannot see MPI's own threads and atomics, and is slow to map memory.
        threads = [sys.executable, "tests/stress/threads.py"]
        commands = [
            threads,
            [*pytest, *TESTS[kind], "-k", f"not (mpich or mappings) and {RUNNABLE}"],
        ]
    else:
        commands = [[*pytest, *TESTS[kind], "-k", RUNNABLE]]
    passed = [run(command, TEST_SECONDS, env=env) for command in commands]
    reports = sorted((folder / "reports").iterdir())
    for report in reports[:3]:
        print(report.read_text(errors="replace")[:6000])
    print(f"{kind}: {len(reports)} processes left reports in {folder}/reports")
    return all(passed) and not reports


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", nargs="?", choices=FLAGS, help="only this build")
    parser.add_argument("--folder", type=Path, default=ROOT / "build" / "sanitize")
    parser.add_argument("--build-only", action="store_true")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])
    failed = False
    for kind in [options.kind] if options.kind else FLAGS:
        folder, start = options.folder.resolve() / kind, time.monotonic()
        build(kind, folder)
        if not options.build_only:
            passed = check(kind, folder, sys.argv[split + 1 :])
            print(f"{kind}: {'clean' if passed else 'FAILED'}, {time.monotonic() - start:.0f} s")
            failed |= not passed
    return failed


if __name__ == "__main__":
    sys.exit(main())
