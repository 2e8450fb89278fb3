"""The nonblocking twins of the collectives."""

from tercet.runtime.api.collectives import Collectives
from tercet.runtime.twins import twin


class Nonblocking(Collectives):
    __slots__ = ()

    ibarrier = twin(Collectives.barrier)
    ibroadcast = twin(Collectives.broadcast)
    ireduce = twin(Collectives.reduce)
    iallreduce = twin(Collectives.allreduce)
    igather = twin(Collectives.gather)
    iallgather = twin(Collectives.allgather)
    iscatter = twin(Collectives.scatter)
    ireduce_scatter = twin(Collectives.reduce_scatter)
    ialltoall = twin(Collectives.alltoall)
    iscan = twin(Collectives.scan)
    iexscan = twin(Collectives.exscan)
    igatherv = twin(Collectives.gatherv)
    iallgatherv = twin(Collectives.allgatherv)
    iscatterv = twin(Collectives.scatterv)
    ialltoallv = twin(Collectives.alltoallv)
    ireduce_scatterv = twin(Collectives.reduce_scatterv)
    iexact_sum = twin(Collectives.exact_sum)
