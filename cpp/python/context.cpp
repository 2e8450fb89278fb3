// Contexts, and the stages that steps written in Python add to their request.
#include <nanobind/stl/optional.h>

#include "python/turns.hpp"

namespace tercet {
namespace {

constexpr size_t kLongestName = 60;
constexpr int64_t kPrivateTag = -2;  // No receive of the program's can match it.

int own_rank(const BoundEngine& engine, const std::vector<int>& members) {
  auto own = std::ranges::find(members, engine.core->rank());
  auto is_rank = [&](int member) { return member >= 0 && member < engine.core->segment().ranks(); };
  if (own == members.end() || !std::ranges::all_of(members, is_rank))
    throw nb::index_error("bad members");
  return own - members.begin();
}

BoundRequest& building() {
  BoundRequest* request = Thread::current().building;
  if (!request) throw nb::value_error("only the steps of a collective can add stages");
  return *request;
}

// `signature` has the fields of tercet.runtime.diagnose.signatures.Signature, extras packed.
void add_operation(BoundContext&, nb::tuple signature, const std::string& hidden, int collective,
                   int root, nb::handle algorithm, size_t size, nb::handle lengths,
                   const Reduction& reduction, bool is_exact, bool in_place, nb::list inputs,
                   nb::list outputs, nb::list ranks, double weight, double divisor) {
  BoundRequest& request = building();
  Call& call = request.add_call(intern(signature[0]));
  call.reduction = reduction;
  call.scaling = {weight, divisor, request.bound().rank};
  call.input = layout_of(request, inputs, false);
  call.output = layout_of(request, outputs, true);
  call.ranks = layout_of(request, ranks, true);
  if (nb::isinstance<nb::int_>(lengths)) {
    call.length = nb::cast<size_t>(lengths);
  } else {
    call.lengths = Call::Lengths::kUneven;
    for (size_t start = 0; size_t length : nb::cast<std::vector<size_t>>(lengths)) {
      call.sources.push_back({call.input.part(start, length * reduction.item_size)});
      start += length * reduction.item_size;
    }
  }
  request.choose(call,
                 {Collective(collective), root, algorithm.is_none() ? nb::handle() : algorithm,
                  outputs.size() > 0, in_place, is_exact},
                 size);
  Signature& own = call.signature;
  own.dtype = intern(signature[1]), own.op = intern(signature[2]);
  own.algorithm = intern(signature[3]);
  own.root = signature[4].is_none() ? -1 : nb::cast<int>(signature[4]);
  if ((own.has_shape = !signature[5].is_none()))
    own.shape = nb::cast<std::vector<int64_t>>(signature[5]);
  own.is_ragged = own.has_shape && !own.shape.empty() && own.shape[0] < 0;
  if (!signature[6].is_none()) own.counts = nb::cast<std::vector<int64_t>>(signature[6]);
  own.extras = Label(std::string(text_of(signature[7])));
  call.digest = own.seal() + Label(hidden).key;
  size_t bytes = std::max(call.input.bytes, call.output.bytes);
  (request.is_over() ? request.bytes : Thread::current().bytes) += bytes;
}

// Messages within a collective. Each is a peer and a list of arrays.
void add_transfers(BoundContext&, nb::list sends, nb::list receives) {
  BoundRequest& request = building();
  Stage& stage = request.stages.add();
  stage.kind = Stage::kTransfers;
  stage.first = request.transfers.size();
  for (auto role : {Transfer::kSend, Transfer::kReceive}) {
    for (nb::handle each : role == Transfer::kSend ? sends : receives) {
      Transfer& transfer = request.add_transfer(role, nb::cast<int>(each[0]), kPrivateTag);
      transfer.form.assign(1, '\0');
      transfer.layout = layout_of(request, each[1], role == Transfer::kReceive);
    }
  }
}

}  // namespace

BoundContext::BoundContext(nb::handle engine_object, uint64_t id, std::vector<int> members,
                           std::string name)
    : Context{id, std::move(members)},
      engine_object(nb::borrow(engine_object)),
      engine(nb::cast<BoundEngine&>(engine_object)),
      name(std::move(name)),
      rank(own_rank(engine, this->members)),
      place_(engine.contexts.insert(engine.contexts.end(), this)) {}

BoundContext::~BoundContext() {
  engine.contexts.erase(place_);
  if (core().is_inherited()) return;
  engine.accounts.close(*this);
  Engine::Locked locked(core());
  core().matcher().forget(id);
}

// Its id is a hash of where it came from. So there is nothing to agree on, free or use up.
nb::object BoundContext::child(nb::handle self, const std::string& label,
                               const std::vector<int>& ranks, uint64_t number) const {
  std::string step = label + "#" + std::to_string(number), whole = name + "." + step;
  uint64_t child_id = mix(mix(id, Label(step).key), 0);
  nb::list own;
  for (int rank : ranks) own.append(members.at(rank)), child_id = mix(child_id, rank);
  if (whole.size() > kLongestName) {
    size_t dot = whole.find('.', whole.size() - (kLongestName - 3));
    whole = "..." + (dot == whole.npos ? step.substr(0, kLongestName - 3) : whole.substr(dot + 1));
  }
  return self.type()(engine_object, child_id, own, lenient_text(whole));
}

void bind_context(Module& module) {
  using Self = BoundContext&;
  Class<BoundContext>(module, "Context")
      .def(nb::init<nb::handle, uint64_t, std::vector<int>, std::string>())
      .def_ro("engine", &BoundContext::engine_object)
      .def_ro("name", &BoundContext::name)
      .def_ro("rank", &BoundContext::rank)
      .def_rw("takes_shorter", &BoundContext::takes_shorter)
      .def_rw("guards_inputs", &BoundContext::guards_inputs)
      .def_rw("peer_count", &BoundContext::peer_count)
      .def_rw("reroutes", &BoundContext::reroutes)
      .def_rw("has_counterpart", &BoundContext::has_counterpart)
      .def_rw("timeout", &BoundContext::timeout)
      .def_prop_ro("size", &BoundContext::size)
      .def_prop_ro("has_queue", &BoundContext::has_queue)
      .def_prop_ro("id", [](Self self) { return self.id; })
      .def_prop_ro("members", [](Self self) { return self.members; })
      .def_prop_ro("sequence", [](Self self) { return uint64_t{self.sequence}; })
      .def_prop_ro("fault",
                   [](Self self) -> nb::object {
                     if (!self.is_broken) return nb::none();
                     return nb::make_tuple(self.fault.kind, self.fault.rank);
                   })
      .def("give_up", [](Self self, Fault::Kind cause) { self.core().fail(self, {cause}); })
      .def("child",
           [](nb::handle self, const std::string& label, const std::vector<int>& ranks,
              uint64_t number) { return nb::cast<Self>(self).child(self, label, ranks, number); })
      .def("add_operation", &add_operation, "signature"_a, "hidden"_a, "collective"_a, "root"_a,
           "algorithm"_a.none(), "size"_a, "lengths"_a, "reduction"_a, "is_exact"_a, "in_place"_a,
           "inputs"_a, "outputs"_a, "ranks"_a, "weight"_a, "divisor"_a)
      .def("add_transfers", &add_transfers)
      .def(
          "await_input",
          [](Self, nb::handle x, bool is_copied) {
            await_input(building(), x, is_copied, [] { return INFINITY; });
          },
          "x"_a.none(), "is_copied"_a)
      .def("guard",
           [](Self, nb::list inputs, nb::list outputs) { guard_all(building(), inputs, outputs); });
  module.def("note_late", [](uintptr_t low, uintptr_t high) {
    if (BoundRequest* request = Thread::current().building) note_late(*request, {low, high});
  });
}

}  // namespace tercet
