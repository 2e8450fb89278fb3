"""How spawn's call gets to the ranks, and how results and exceptions get back."""

import io
import linecache
import marshal
import mmap
import os
import pickle
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

Call = tuple[Callable[..., object], Sequence[object], Mapping[str, object]]

# cloudpickle's list of modules to send by value is one for the whole process.
_registry_lock = threading.RLock()


def write_call(file: IO[bytes], call: Call) -> None:
    """Store a call, after what a rank needs in order to import what it refers to."""
    pickle.dump((sys.path, sys.argv), file)
    with _registry_lock:
        pickler = _CallPickler(file)
        try:
            pickler.dump(call)
        except Exception as error:
            raise TypeError(
                f"spawn cannot send the function, its arguments or a value that it uses: {error}"
            ) from error
        finally:
            for module in pickler.by_value:
                cloudpickle.unregister_pickle_by_value(module)
    file.flush()


def read_call(fd: int) -> Call:
    """Load the call, and close its file."""
    os.set_inheritable(fd, False)
    # Mapped, because all ranks share the descriptor's position.
    with mmap.mmap(fd, 0, access=mmap.ACCESS_READ) as file:
        os.close(fd)
        sys.path[:], sys.argv[:] = pickle.load(file)
        call: Call = pickle.load(file)
    return call


def pack_result(result: object) -> bytes:
    """The pickle of a rank's result."""
    try:
        return _dumps(result)
    except Exception as error:
        kind = type(result).__name__
        raise TypeError(f"spawn cannot send back the result, of type {kind}: {error}") from None


def pack_error(error: BaseException) -> bytes:
    """A pickle that loads as an exception of the same type and message, or else nothing."""
    for form in (error, _Bare(error, vars(error)), _Bare(error, {})):
        with suppress(Exception):
            packed = _dumps(form)
            copy = pickle.loads(packed)
            # Pickle calls the constructor with the message, which many constructors misread.
            if type(copy) is type(error) and (form is not error or str(copy) == str(error)):
                return packed
    return b""


class _Bare:
    """Pickles as an exception that is made without calling its constructor."""

    def __init__(self, error: BaseException, attributes: dict[str, Any]) -> None:
        self._recipe = (_new_error, (type(error), error.args), attributes)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe


def _new_error(kind: type[BaseException], args: tuple[object, ...]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    return error


def _dumps(value: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps what tracebacks need: cloudpickle alone drops the name of a function's file."""

    def reducer_override(self, value: object) -> object:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        # A notebook's cell is in no file. Its lines are in this cache, with no time of change.
        source = linecache.cache.get(value.co_filename, ())
        is_cell = len(source) == 4 and source[1] is None
        return _load_code, (marshal.dumps(value), source if is_cell else None)


def _load_code(data: bytes, source: Any) -> CodeType:
    code: CodeType = marshal.loads(data)
    if source is not None:
        linecache.cache[code.co_filename] = source
    return code


class _CallPickler(_Pickler):
    """Also sends by value what is in modules that a rank cannot import, as test files often are."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.by_value: list[ModuleType] = []
        self._judged = {"__main__", *cloudpickle.list_registry_pickle_by_value()}

    def reducer_override(self, value: object) -> object:
        if isinstance(value, FunctionType | type | ModuleType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            if name not in self._judged:
                self._judged.add(name)
                module = sys.modules.get(name)
                if module is not None and module.__name__ == name and _is_out_of_reach(module):
                    cloudpickle.register_pickle_by_value(module)
                    self.by_value.append(module)
        return super().reducer_override(value)


def _is_out_of_reach(module: ModuleType) -> bool:
    """Whether a module is Python source that a rank cannot, or must not, import by its name."""
    top = module.__name__.partition(".")[0]
    if top in sys.stdlib_module_names or not str(vars(module).get("__file__")).endswith(".py"):
        return False
    if getattr(module.__spec__, "_initializing", False):
        return True  # Its import may be what calls spawn, and would then do so in every rank.
    specs = (finder.find_spec(top, None) for finder in sys.meta_path)
    spec = next(filter(None, specs), None)
    if spec is None:
        return True
    loaded = getattr(sys.modules.get(top), "__file__", None)
    return os.path.realpath(spec.origin or "") != os.path.realpath(loaded or "")
