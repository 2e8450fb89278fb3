#define TERCET_DEFINE_NUMPY_API
#include "bindings/caller.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.hpp"
#include "bindings/interpreter.hpp"
#include "engine/mailroom.hpp"

using namespace nb::literals;

namespace tercet {
namespace {

// Operations keep their scratch memory, so they are used again. The interpreter lock guards this.
std::vector<std::unique_ptr<Operation>> idle_operations;

std::unique_ptr<Operation> idle_operation() {
  if (idle_operations.empty()) return std::make_unique<Operation>();
  auto operation = std::move(idle_operations.back());
  idle_operations.pop_back();
  return operation;
}

}  // namespace

FlatView view_of(const nb::list& arrays, size_t least_bytes, bool written) {
  FlatView view;
  for (nb::handle object : arrays) {
    if (!PyArray_Check(object.ptr())) throw nb::type_error("the engine takes only NumPy arrays");
    auto* array = reinterpret_cast<PyArrayObject*>(object.ptr());
    if (written && !PyArray_ISWRITEABLE(array)) throw nb::value_error("an output is read-only");
    size_t item_size = PyArray_ITEMSIZE(array), swap_unit = 0;
    if (PyArray_ISBYTESWAPPED(array)) {
      bool is_text = PyArray_TYPE(array) == NPY_UNICODE;
      swap_unit = is_text ? 4 : PyArray_ISCOMPLEX(array) ? item_size / 2 : item_size;
    }
    npy_intp *shape = PyArray_SHAPE(array), *strides = PyArray_STRIDES(array);
    int axes = PyArray_NDIM(array);
    view.append({static_cast<std::byte*>(PyArray_DATA(array)),
                 {shape, shape + axes},
                 {strides, strides + axes},
                 item_size,
                 swap_unit});
  }
  if (view.size() < least_bytes) throw nb::value_error("an array is shorter than its plan");
  return view;
}

Buffer buffer_of(const FlatView& view, size_t item_size) {
  size_t alignment = std::min<size_t>(item_size, 16);
  std::byte* plain = view.size() ? view.direct(0, view.size(), alignment) : nullptr;
  return plain ? Buffer{plain, nullptr} : Buffer{nullptr, &view};
}

namespace {

void run_on_arrays(Caller& caller, const Plan& plan, const nb::list& inputs,
                   const nb::list& outputs, const nb::list& ranks, double weight, double divisor,
                   int64_t rank, double deadline, bool is_last) {
  FlatView input = view_of(inputs, plan.input_bytes, false);
  FlatView output = view_of(outputs, plan.output_bytes, true);
  size_t rank_bytes = plan.output_bytes / plan.reduction.item_size * sizeof(int64_t);
  FlatView winners = view_of(ranks, ranks.size() ? rank_bytes : 0, true);
  caller.run(
      plan,
      {buffer_of(input, plan.reduction.item_size), buffer_of(output, plan.reduction.item_size),
       ranks.size() ? &winners : nullptr, Scaling{weight, divisor, rank}},
      deadline, Thread::current());
  caller.unfinished = !is_last;
}

}  // namespace

Caller::~Caller() {
  Engine& engine = *context.engine;
  if (engine.is_inherited()) return;
  std::lock_guard guard(engine.lock());
  engine.mailroom().forget(context.id);
}

void Caller::check(nb::handle self) const {
  const Engine& engine = *context.engine;
  if (broken || engine.is_inherited() || engine.has_left()) raise(explain(self, nb::none(), -1));
}

void Caller::give_up(Fault::Kind cause) {
  if (!std::exchange(broken, true)) context.engine->abandon(context.id, cause);
}

Caller::Scope::Scope(Caller& caller, nb::handle self) : caller_(caller) {
  if (caller.busy) raise(caller.explain(self, nb::none(), -1));
  caller.busy = true;
  caller.call_counted = false;
}

Caller::Scope::~Scope() {
  caller_.busy = false;
  // An exception came between two operations of the call, and the others are left in its middle.
  if (std::exchange(caller_.unfinished, false)) caller_.give_up(Fault::kInterrupted);
}

void Caller::run(const Plan& plan, const Arguments& arguments, double deadline, Thread& thread) {
  if (!thread.site) throw nb::value_error("an operation can run only within a call");
  if (!std::exchange(call_counted, true)) ++context.call_number;
  Engine& engine = *context.engine;
  const Label& site = thread.site->label;
  std::unique_ptr<Operation> operation = idle_operation();
  Interpreter interpreter(engine, watcher, deadline, [&] {
    nb::list waits;
    waits.append(nb::make_tuple(nb::find(this), "collective", plan.description.text, site.text,
                                operation->obstacle().rank, 0));
    return waits;
  });
  std::optional<Fault> fault;
  try {
    if (plan.input_bytes + plan.output_bytes >= kLetGoBytes) interpreter.let_go();
    operation->start(context, plan, arguments, site);
    complete(engine, *operation, interpreter, deadline);
  } catch (const Fault& thrown) {
    fault = thrown;
  } catch (const std::exception&) {  // The engine asks the system for nothing but memory.
    fault = Fault{Fault::kNoMemory, engine.rank()};
  }
  if (fault && !engine.abandonment(engine.rank(), context.id)) {
    engine.abandon(context.id, fault->kind);
  }
  interpreter.resume();
  idle_operations.push_back(std::move(operation));
  thread.bytes += std::max(plan.input_bytes, plan.output_bytes);
  thread.waited_ticks += interpreter.waited_ticks;
  if (!fault) return;

  broken = true;
  if (fault->kind != Fault::kInterrupted) raise(explain(nb::find(this), fault->kind, fault->rank));
  nb::python_error from_handler;
  explain(nb::find(this), fault->kind, fault->rank);
  throw from_handler;
}

void bind_caller(nb::module_& module) {
  nb::class_<Shortcut>(module, "Shortcut")
      .def(
          "__init__",
          [](Shortcut* self, std::shared_ptr<const Plan> plan,
             std::shared_ptr<const Plan> header_plan, const nb::bytes& header,
             std::optional<std::vector<npy_intp>> result_shape, bool fills, bool located,
             double divisor, int64_t rank) {
            new (self) Shortcut{std::move(plan),
                                std::move(header_plan),
                                {header.c_str(), header.size()},
                                std::move(result_shape),
                                fills,
                                located,
                                Scaling{1, divisor, rank}};
          },
          "plan"_a, "header_plan"_a.none(), "header"_a, "result_shape"_a.none(), "fills"_a,
          "located"_a, "divisor"_a, "rank"_a);

  nb::class_<Caller>(module, "Context")
      .def(
          "__init__",
          [](Caller* self, std::shared_ptr<Engine> engine, uint64_t id, std::vector<int> members,
             nb::object explain, nb::object watcher, nb::str name, bool strict) {
            if (!PyArray_API && _import_array() < 0) throw nb::python_error();
            for (int rank : members) {
              if (rank < 0 || rank >= engine->segment().ranks())
                throw nb::index_error("bad member");
            }
            new (self) Caller{.context = {std::move(engine), id, std::move(members)},
                              .explain = std::move(explain),
                              .watcher = std::move(watcher),
                              .name = std::move(name),
                              .strict = strict};
          },
          "engine"_a, "id"_a, "members"_a, "explain"_a, "watcher"_a, "name"_a, "strict"_a)
      .def_prop_ro("engine", [](const Caller& self) { return self.context.engine; })
      .def_prop_ro("id", [](const Caller& self) { return self.context.id; })
      .def_prop_ro("members", [](const Caller& self) { return self.context.members; })
      .def_prop_ro("sequence", [](const Caller& self) { return self.context.sequence; })
      .def_ro("watcher", &Caller::watcher)
      .def_ro("name", &Caller::name)
      .def_ro("strict", &Caller::strict)
      .def_rw("queued", &Caller::queued)
      .def("give_up", &Caller::give_up, "cause"_a)
      .def_ro("broken", &Caller::broken)
      .def_rw("unfinished", &Caller::unfinished)
      .def_rw("failure", &Caller::failure, "failure"_a.none())
      .def("run", &run_on_arrays, "plan"_a, "inputs"_a, "outputs"_a, "ranks"_a, "weight"_a,
           "divisor"_a, "rank"_a, "deadline"_a, "is_last"_a);
}

}  // namespace tercet
