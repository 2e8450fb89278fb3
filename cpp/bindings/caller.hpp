// A context as Python drives it: the interpreter lock, call sites, and faults as exceptions.
#pragma once

#include <cstring>
#include <optional>
#include <unordered_map>
#include <vector>

#include "bindings/measuring.hpp"
#include "bindings/numpy_api.hpp"
#include "engine/operation.hpp"

namespace tercet {

// All that is needed to repeat a call without Python.
struct Shortcut {
  std::shared_ptr<const Plan> plan;
  std::shared_ptr<const Plan> header_plan;  // Runs first, where some ranks cannot know the shape.
  std::string header;
  std::optional<std::vector<npy_intp>> result_shape;  // Absent where this rank gets no result.
  bool fills;                                         // The argument is the result: broadcast.
  bool located;                                       // minloc or maxloc of numbers.
  Scaling scaling;
};

// Everything about a call's arguments that decides its shortcut. Objects count by identity.
struct ShortcutKey {
  static constexpr int kAxes = 6;
  const void *method, *op, *algorithm;
  int64_t root;
  int16_t type;  // NumPy's type number, or a negative code for a Python number or no data.
  int16_t axes;
  int32_t in_place;
  npy_intp shape[kAxes];

  bool operator==(const ShortcutKey& other) const {
    return !std::memcmp(this, &other, sizeof other);
  }
  struct Hash {
    size_t operator()(const ShortcutKey& key) const noexcept {
      size_t hash = reinterpret_cast<uintptr_t>(key.method) + key.type + key.root * 64;
      for (int axis = 0; axis < key.axes; ++axis) hash = hash * 1000003 + key.shape[axis];
      return hash + reinterpret_cast<uintptr_t>(key.op) +
             reinterpret_cast<uintptr_t>(key.algorithm);
    }
  };
};

struct Caller {
  struct Memo {
    nb::object shortcut;       // A Shortcut, or None where this kind of call has none.
    nb::object op, algorithm;  // Held, so that their addresses in the key stay theirs.
  };

  // Brackets one collective call of the user's. Raises if another is in progress.
  class Scope {
   public:
    Scope(Caller& caller, nb::handle self);
    ~Scope();

   private:
    Caller& caller_;
  };

  ~Caller();
  // Raises if the communicator cannot be used.
  void check(nb::handle self) const;
  // Breaks the communicator, and tells the other ranks.
  void give_up(Fault::Kind cause);
  // Runs one operation to its end, or breaks the communicator and raises.
  void run(const Plan& plan, const Arguments& arguments, double deadline, Thread& thread);

  Context context;
  nb::object explain;  // (caller, fault or None, rank) -> the exception to raise.
  nb::object watcher;  // Looks for deadlocks during long waits.
  nb::object name;
  bool strict;
  size_t queued = 0;                // Nonblocking collectives that have not ended.
  nb::object failure = nb::none();  // What broke the communicator, as `explain` recorded it.
  bool broken = false;
  bool busy = false;
  bool call_counted = false;
  bool unfinished = false;  // The current call has made some of its operations, but not all.
  std::unordered_map<ShortcutKey, Memo, ShortcutKey::Hash> memos;
};

[[noreturn]] inline void raise(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

FlatView view_of(const nb::list& arrays, size_t least_bytes, bool written);
// Most buffers are one plain run, which spares the engine a look-up for each block.
Buffer buffer_of(const FlatView& view, size_t item_size);

inline size_t bytes_of(PyArrayObject* array) {
  size_t bytes = PyArray_ITEMSIZE(array);
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) bytes *= PyArray_DIM(array, axis);
  return bytes;
}

}  // namespace tercet
