"""The process group: torch's methods and their options, mapped to steps."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed import AllreduceOptions, ProcessGroup, ReduceOp

from tercet.integrations.torch import steps
from tercet.integrations.torch.running import Runner
from tercet.integrations.torch.steps import Step
from tercet.integrations.torch.tensors import Flat
from tercet.integrations.torch.work import Batch, Outcome, Transfer, seconds
from tercet.runtime.api.communicator import Communicator
from tercet.runtime.data.status import ANY, Wildcard

NAME = "tercet"

# Torch's own methods take a list of one tensor and an options object, or else a bare tensor and
# the op or the root. Both forms are in use within torch.
_One: TypeAlias = Tensor | Sequence[Tensor]


class ProcessGroupTercet(ProcessGroup):
    """It must have no method named `new_group`: torch would call that for any backend."""

    def __init__(self, comm: Communicator, timeout: float) -> None:
        super().__init__(comm.rank, comm.size)
        self._comm = comm
        self._runner = Runner(comm, timeout)
        self._name = self._description = ""
        self._batch: list[Outcome] | None = None

    def __repr__(self) -> str:
        return f"<ProcessGroupTercet: rank {self._comm.rank} of {self._comm.size}>"

    # Collectives.

    def barrier(self, opts: Any = None, timeout: timedelta | None = None) -> Outcome:
        return self._run("barrier", [steps.barrier(self._comm)], [], opts, timeout)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Any barrier that times out names all the ranks that are missing."""
        self.barrier(timeout=timeout).wait()

    def broadcast(self, tensors: _One, opts: Any = None, root: int = 0) -> Outcome:
        tensor = _only(tensors)
        step = steps.broadcast(self._comm, tensor, _root(opts, root))
        return self._run("broadcast", [step], [tensor], opts)

    def allreduce(self, tensors: _One, opts: Any = None, op: Any = ReduceOp.SUM) -> Outcome:
        tensor = _only(tensors)
        if (
            type(opts) is AllreduceOptions
            and not getattr(opts, "asyncOp", True)
            and self._runner.allreduce_now(tensor, opts.reduceOp, seconds(opts.timeout))
        ):
            return Outcome([tensor])
        step = steps.allreduce(self._comm, tensor, _op(opts, op))
        return self._run("all_reduce", [step], [tensor], opts)

    def allreduce_coalesced(self, tensors: Sequence[Tensor], opts: Any = None) -> Outcome:
        each = [steps.allreduce(self._comm, tensor, _op(opts)) for tensor in tensors]
        return self._run("all_reduce", each, list(tensors), opts)

    def reduce(
        self, tensors: _One, opts: Any = None, op: Any = ReduceOp.SUM, root: int = 0
    ) -> Outcome:
        tensor = _only(tensors)
        step = steps.reduce(self._comm, tensor, getattr(opts, "reduceOp", op), _root(opts, root))
        return self._run("reduce", [step], [tensor], opts)

    def allgather(self, output_tensors: Any, input_tensors: _One, opts: Any = None) -> Outcome:
        outputs = _list(output_tensors)
        step = steps.allgather(self._comm, outputs, _only(input_tensors))
        return self._run("all_gather", [step], outputs, opts)

    def allgather_coalesced(
        self, output_lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor], opts: Any = None
    ) -> Outcome:
        """`output_lists[r][i]` gets input i of rank r."""
        if any(len(outputs) != len(inputs) for outputs in output_lists):
            raise ValueError(
                f"each list of outputs must have {len(inputs)} tensors, one for each input, "
                f"but they have {[len(outputs) for outputs in output_lists]}"
            )
        each = [
            steps.allgather(self._comm, [outputs[index] for outputs in output_lists], tensor)
            for index, tensor in enumerate(inputs)
        ]
        return self._run("all_gather", each, [t for row in output_lists for t in row], opts)

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Outcome:
        return self.all_gather_single_coalesced([output], [input], opts)

    def all_gather_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Outcome:
        each = [steps.allgather_single(self._comm, *pair) for pair in _pairs(outputs, inputs)]
        return self._run("all_gather", each, list(outputs), opts)

    def gather(
        self, output_tensors: Any, input_tensors: _One, opts: Any = None, root: int = 0
    ) -> Outcome:
        outputs = _list(output_tensors)
        step = steps.gather(self._comm, outputs, _only(input_tensors), _root(opts, root))
        return self._run("gather", [step], outputs, opts)

    def scatter(
        self, output_tensors: _One, input_tensors: Any, opts: Any = None, root: int = 0
    ) -> Outcome:
        output = _only(output_tensors)
        step = steps.scatter(self._comm, output, _list(input_tensors), _root(opts, root))
        return self._run("scatter", [step], [output], opts)

    def reduce_scatter(
        self, output_tensors: _One, input_tensors: Any, opts: Any = None, op: Any = ReduceOp.SUM
    ) -> Outcome:
        output = _only(output_tensors)
        step = steps.reduce_scatter(self._comm, output, _list(input_tensors), _op(opts, op))
        return self._run("reduce_scatter", [step], [output], opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Outcome:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], opts: Any = None
    ) -> Outcome:
        each = [
            steps.reduce_scatter_single(self._comm, *pair, _op(opts))
            for pair in _pairs(outputs, inputs)
        ]
        return self._run("reduce_scatter", each, list(outputs), opts)

    def alltoall(
        self, output_tensors: Sequence[Tensor], input_tensors: Sequence[Tensor], opts: Any = None
    ) -> Outcome:
        step = steps.alltoall(self._comm, output_tensors, input_tensors)
        return self._run("all_to_all", [step], list(output_tensors), opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int] | None,
        input_split_sizes: Sequence[int] | None,
        opts: Any = None,
    ) -> Outcome:
        step = steps.alltoall_single(
            self._comm, output, input, output_split_sizes, input_split_sizes
        )
        return self._run("all_to_all", [step], [output], opts)

    # Their names before torch 2.13.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def _run(
        self,
        name: str,
        each: Sequence[Step],
        results: list[Tensor],
        opts: Any,
        timeout: timedelta | None = None,
    ) -> Outcome:
        limit = seconds(opts if isinstance(opts, timedelta) else getattr(opts, "timeout", timeout))
        is_async = getattr(opts, "asyncOp", True)
        return self._note(self._runner.run(name, each, results, is_async, limit))

    # Point-to-point. None of these may block, as `batch_isend_irecv` makes them one by one.

    def send(self, tensors: _One, dstRank: int, tag: int = 0) -> Outcome:
        tensor = _only(tensors)
        values = Flat([tensor]).shaped()
        request = self._runner.call("send", lambda: self._comm.isend(values, dstRank, tag))
        return self._note(Transfer([tensor], request, self._runner.wait_for_message))

    def recv(self, tensors: _One, srcRank: int | Wildcard, tag: int = 0) -> Outcome:
        tensor = _only(tensors)
        out = Flat([tensor], is_written=True).shaped()
        request = self._runner.call("recv", lambda: self._comm.irecv(srcRank, tag, out))
        return self._note(Transfer([tensor], request, self._runner.wait_for_message))

    def recv_anysource(self, tensors: _One, tag: int = 0) -> Outcome:
        return self.recv(tensors, ANY, tag)

    def _start_coalescing(self, device: torch.device) -> None:
        self._batch = []

    def _end_coalescing(self, device: torch.device) -> Outcome:
        works, self._batch = self._batch, None
        return Batch(works or [])

    def _note(self, work: Outcome) -> Outcome:
        if self._batch is not None:
            self._batch.append(work)
        return work

    # The group's life.

    def set_timeout(self, timeout: timedelta) -> None:
        self._runner.timeout = checked_timeout(timeout)

    def shutdown(self) -> None:
        self._runner.close(None)

    def abort(self) -> None:
        self._runner.close("its process group was aborted")

    # Torch's base class keeps the following in a C++ backend, which a Python group lacks.

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> Any:
        if device.type != "cpu":
            raise RuntimeError(f'the backend "tercet" is for the CPU. For {device} use NCCL.')
        return self

    def _get_sequence_number_for_group(self) -> int:
        return self._comm._context.sequence


def checked_timeout(timeout: timedelta) -> float:
    if (limit := seconds(timeout)) is None:
        raise ValueError(f"the timeout of a process group must be positive, not {timeout}")
    return limit


def _only(tensors: _One) -> Tensor:
    if isinstance(tensors, Tensor):
        return tensors
    if len(tensors) != 1:
        raise ValueError(f"each rank passes one tensor, not a list of {len(tensors)}")
    return tensors[0]


def _list(tensors: Any) -> list[Tensor]:
    """A list of tensors, which may be wrapped in another."""
    is_wrapped = len(tensors) == 1 and not isinstance(tensors[0], Tensor)
    return list(tensors[0] if is_wrapped else tensors)


def _pairs(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[tuple[Tensor, Tensor]]:
    if len(outputs) != len(inputs):
        raise ValueError(f"there are {len(inputs)} inputs, but {len(outputs)} outputs")
    return list(zip(outputs, inputs, strict=True))


def _op(opts: Any, op: Any = ReduceOp.SUM) -> Any:
    return op if opts is None else getattr(opts, "reduceOp", opts)


def _root(opts: Any, root: int) -> int:
    return root if opts is None else getattr(opts, "rootRank", opts)
