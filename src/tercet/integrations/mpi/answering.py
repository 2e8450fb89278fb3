"""Answers `import mpi4py` with the package in standin/, whether or not the real one is there."""

import os
import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location

_FOLDER = os.path.join(os.path.dirname(__file__), "standin")
_USAGE = "usage: python -m tercet.MPI [-m] SCRIPT [ARGUMENT ...]"


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "mpi4py":
            return None
        start = os.path.join(_FOLDER, "__init__.py")
        return spec_from_file_location(name, start, submodule_search_locations=[_FOLDER])


def answer_imports() -> None:
    """From now on, `mpi4py` is ours. Whoever has imported the real one keeps it."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "mpi4py"]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Finder)


def main() -> None:
    """`python -m tercet.MPI`: runs a program written for mpi4py, under any launcher."""
    from tercet.launch.joining import world

    world()  # First, because under mpiexec it needs the real mpi4py.
    answer_imports()
    run_command_line()


def run_command_line() -> None:
    """Runs the script or module that this process's arguments name, as `__main__`."""
    from tercet.launch import rank

    is_module = sys.argv[1:2] == ["-m"]
    arguments = sys.argv[1 + is_module :]
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    try:
        if not arguments:
            raise rank.UnusableError("name a script to run")
        if not is_module and not os.path.exists(arguments[0]):
            raise rank.UnusableError(f"there is no script {arguments[0]!r}")
        if not sys.flags.safe_path:
            del sys.path[0]  # What `-m` put there. The program gets its own.
        sys.modules["__main__"] = type(sys)("__main__")
        rank.run_as_main(arguments, module=is_module)
    except rank.UnusableError as error:
        print(f"tercet: {error}\n{_USAGE}", file=sys.stderr)
        sys.exit(2)
