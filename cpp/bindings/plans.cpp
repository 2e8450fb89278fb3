// Tables and plans, which cross from Python as flat lists of integers.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "bindings/bindings.hpp"
#include "engine/plan.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tercet {
namespace {

template <class Row, class Integer>
std::vector<Row> rows_from(const std::vector<Integer>& flat) {
  std::vector<Row> rows(flat.size() * sizeof(Integer) / sizeof(Row));
  if (!rows.empty()) std::memcpy(rows.data(), flat.data(), rows.size() * sizeof(Row));
  return rows;
}

}  // namespace

void bind_plans(nb::module_& module) {
  using Integers = std::vector<int32_t>;
  nb::class_<Table>(module, "Table")
      .def(
          "__init__",
          [](Table* self, const Integers& rows, Integers operands, Integers inputs,
             Integers outputs, int32_t scratch_places, int32_t places) {
            new (self) Table{rows_from<Instruction>(rows), std::move(operands), std::move(inputs),
                             std::move(outputs),           scratch_places,      places};
          },
          "rows"_a, "operands"_a, "inputs"_a, "outputs"_a, "scratch_places"_a, "places"_a);

  nb::class_<Plan>(module, "Plan")
      .def(
          "__init__",
          [](Plan* self, std::shared_ptr<const Table> table, const std::vector<int64_t>& extents,
             int64_t slice, const Reduction& reduction, size_t eager_bytes, uint64_t signature,
             std::string description) {
            new (self) Plan(std::move(table), rows_from<BlockExtent>(extents), slice, reduction,
                            eager_bytes, signature, Label(std::move(description)));
          },
          "table"_a, "extents"_a, "slice"_a, "reduction"_a, "eager_bytes"_a, "signature"_a,
          "description"_a);
}

}  // namespace tercet
