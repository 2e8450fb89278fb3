"""The parts of MPI that are left out. Their names exist, and a call says which it was."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from tercet.integrations.mpi.errors import unsupported
from tercet.integrations.mpi.handles import Handle

_Class = TypeVar("_Class", bound=type)

ON_COMM = """
    Join Create_errhandler Call_errhandler
    Revoke Is_revoked Agree Iagree Shrink Ishrink Get_failed Ack_failed
"""
ON_INTRACOMM = """
    Spawn Spawn_multiple Accept Connect Create_intercomm Create_from_group
    Create_graph Create_dist_graph Create_dist_graph_adjacent Graph_map
"""
ON_TOPOCOMM = "neighbor_allgather neighbor_alltoall " + " ".join(
    f"Neighbor_{name} Ineighbor_{name} Neighbor_{name}_init"
    for name in ("allgather", "allgatherv", "alltoall", "alltoallv", "alltoallw")
)


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported(name)

    return refuse


def refusing(names: str) -> Callable[[_Class], _Class]:
    """Gives a class methods of these names, which raise NotImplementedError."""

    def add(cls: _Class) -> _Class:
        for name in names.split():
            setattr(cls, name, staticmethod(_refusal(f"{cls.__name__}.{name}")))
        return cls

    return add


@refusing("Create Allocate Allocate_shared Create_dynamic Create_keyval Create_errhandler")
class Win(Handle):
    """One-sided windows."""


@refusing("Open Delete Create_errhandler")
class File(Handle):
    """MPI-IO."""


@refusing("Init Create_errhandler")
class Session(Handle):
    pass


WIN_NULL = Win._of(None, "WIN_NULL")
FILE_NULL = File._of(None, "FILE_NULL")
SESSION_NULL = Session._of(None, "SESSION_NULL")

_FUNCTIONS = """
    Open_port Close_port Publish_name Unpublish_name Lookup_name Register_datarep
    Add_error_class Add_error_code Add_error_string _addressof _handleof _sizeof
"""  # Libraries that are linked against MPI call the last three, to get at its handles.
globals().update({name: _refusal(name) for name in _FUNCTIONS.split()})

__all__ = ["FILE_NULL", "SESSION_NULL", "WIN_NULL", "File", "Session", "Win"]
__all__ += _FUNCTIONS.split()
