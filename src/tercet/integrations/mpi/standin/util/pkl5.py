"""`mpi4py.util.pkl5`, which is for objects over 2 GiB. Tercet's own methods take those."""

from tercet.integrations.mpi.communicators import Comm, Intercomm, Intracomm
from tercet.integrations.mpi.constants import ANY_SOURCE, ANY_TAG, PROC_NULL, ROOT
from tercet.integrations.mpi.matched import Message
from tercet.integrations.mpi.pickling import Pickle, pickle
from tercet.integrations.mpi.requests import Request
from tercet.integrations.mpi.status import Status

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "PROC_NULL",
    "ROOT",
    "Comm",
    "Intercomm",
    "Intracomm",
    "Message",
    "Pickle",
    "Request",
    "Status",
    "pickle",
]
