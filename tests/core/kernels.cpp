// tercet._kernels: the kernels on their own, for these tests. Only an editable install has it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <deque>
#include <optional>
#include <stdexcept>

#include "kernels/reduction.hpp"
#include "kernels/strided.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tercet {
namespace {

constexpr int kRead = PyBUF_C_CONTIGUOUS, kWrite = PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE;

// An object's own memory, never a converted copy. It asks for no format, which bfloat16 lacks.
class Memory {
 public:
  Memory(nb::handle object, int flags) {
    if (PyObject_GetBuffer(object.ptr(), &view_, flags) != 0) throw nb::python_error();
  }
  Memory(const Memory&) = delete;
  ~Memory() { PyBuffer_Release(&view_); }

  const Py_buffer& view() const { return view_; }
  std::byte* data() const { return static_cast<std::byte*>(view_.buf); }
  size_t size() const { return view_.len; }

  std::byte* exactly(size_t bytes) const {
    if (size() == bytes) return data();
    throw std::invalid_argument("expected a buffer of " + std::to_string(bytes) + " bytes, got " +
                                std::to_string(size()));
  }

 private:
  Py_buffer view_;
};

void fold(const Reduction& reduction, nb::handle target, const std::vector<nb::object>& sources,
          bool streaming) {
  if (sources.size() < 2) {
    throw std::invalid_argument("fold needs two sources or more, got " +
                                std::to_string(sources.size()));
  }
  const Memory to(target, kWrite);
  const size_t count = to.size() / reduction.working_size;
  const size_t bytes = count * reduction.working_size;
  std::deque<Memory> held;
  std::vector<const void*> from;
  for (nb::handle source : sources) from.push_back(held.emplace_back(source, kRead).exactly(bytes));
  const Fold kernel = streaming ? reduction.fold_streaming : reduction.fold;
  kernel(to.exactly(bytes), from.data(), from.size(), count);
}

void load(const Reduction& reduction, nb::handle working, nb::handle input, double weight,
          int64_t rank) {
  if (!reduction.load) throw std::invalid_argument("this reduction has no load");
  const Memory to(working, kWrite), from(input, kRead);
  const size_t count = from.size() / reduction.item_size;
  reduction.load(to.exactly(count * reduction.working_size),
                 from.exactly(count * reduction.item_size), count, {weight, 1, rank});
}

void store(const Reduction& reduction, nb::handle output, nb::handle ranks, nb::handle working,
           double divisor) {
  if (!reduction.store) throw std::invalid_argument("this reduction has no store");
  const Memory to(output, kWrite), winners(ranks, kWrite), from(working, kRead);
  const size_t count = to.size() / reduction.item_size;
  reduction.store(to.exactly(count * reduction.item_size),
                  reinterpret_cast<int64_t*>(winners.exactly(count * sizeof(int64_t))),
                  from.exactly(count * reduction.working_size), count, {1, divisor, 0});
}

// A FlatView that keeps its arrays alive.
struct OwningView {
  OwningView() = default;
  OwningView(const OwningView&) = delete;

  void append(nb::handle array, size_t swap_unit) {
    const Memory& memory = held.emplace_back(array, PyBUF_STRIDES);
    const Py_buffer& view = memory.view();
    flat.append({memory.data(), std::vector<int64_t>(view.shape, view.shape + view.ndim),
                 std::vector<int64_t>(view.strides, view.strides + view.ndim),
                 static_cast<size_t>(view.itemsize), swap_unit});
    read_only = read_only || view.readonly;
  }

  std::optional<uintptr_t> direct(size_t offset, size_t bytes, size_t alignment) const {
    const std::byte* address = flat.direct(offset, bytes, alignment);
    return address ? std::optional(reinterpret_cast<uintptr_t>(address)) : std::nullopt;
  }

  void read(size_t offset, nb::handle target) const {
    const Memory to(target, kWrite);
    flat.read(offset, to.size(), to.data());
  }

  void write(size_t offset, nb::handle source) const {
    if (read_only) throw std::invalid_argument("the view holds a read-only array");
    const Memory from(source, kRead);
    flat.write(offset, from.size(), from.data());
  }

  FlatView flat;
  std::deque<Memory> held;
  bool read_only = false;
};

}  // namespace

}  // namespace tercet

NB_MODULE(_kernels, m) {
  using namespace tercet;
  m.def("instruction_sets", &instruction_sets,
        "The instruction sets that this processor can run, best first.");

  m.def(
      "copy",
      [](nb::handle target, nb::handle source, bool streaming) {
        const Memory to(target, kWrite), from(source, kRead);
        (streaming ? copy_streaming : copy_cached)(to.data(), from.exactly(to.size()), to.size());
      },
      "target"_a, "source"_a, "streaming"_a);

  nb::class_<Reduction>(m, "Reduction")
      .def(
          "__init__",
          [](Reduction* self, std::string_view type, std::string_view op, bool weighted,
             bool single_fold, std::string_view instruction_set) {
            new (self)
                Reduction(find_reduction({type, op, weighted, single_fold, instruction_set}));
          },
          "type"_a, "op"_a, "weighted"_a = false, "single_fold"_a = false, "instruction_set"_a = "")
      .def_ro("item_size", &Reduction::item_size)
      .def_ro("working_size", &Reduction::working_size)
      .def_prop_ro("has_load", [](const Reduction& self) { return self.load != nullptr; })
      .def_prop_ro("has_store", [](const Reduction& self) { return self.store != nullptr; })
      .def("fold", &fold, "target"_a, "sources"_a, "streaming"_a = false)
      .def("load", &load, "working"_a, "input"_a, "weight"_a = 1.0, "rank"_a = 0)
      .def("store", &store, "output"_a, "ranks"_a, "working"_a, "divisor"_a = 1.0);

  nb::class_<OwningView>(m, "FlatView")
      .def(nb::init<>())
      .def_prop_ro("size", [](const OwningView& self) { return self.flat.size(); })
      .def("append", &OwningView::append, "array"_a, "swap_unit"_a = 0)
      .def("direct", &OwningView::direct, "offset"_a, "bytes"_a, "alignment"_a = 1)
      .def("read", &OwningView::read, "offset"_a, "target"_a)
      .def("write", &OwningView::write, "offset"_a, "source"_a);
}
