// The module tercet._exact. Its stub describes the functions.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>
#include <string>

#include "digits.hpp"

namespace nb = nanobind;

namespace tercet::exact {
namespace {

template <class T>
using Vector = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using GridFields = std::tuple<int, int, int, bool>;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Calls work(format, how many values of it fill `bytes`), without the GIL.
template <class Work>
auto with_format(std::string_view name, size_t bytes, Work work) {
  const auto run = [&]<class Format>(Format format) {
    nb::gil_scoped_release released;
    return work(format, bytes / sizeof(typename Format::Stored));
  };
  if (name == "float64") return run(Binary<uint64_t, 53>{});
  if (name == "float32") return run(Binary<uint32_t, 24>{});
  if (name == "float16") return run(Binary<uint16_t, 11>{});
  if (name == "bfloat16") return run(Binary<uint16_t, 8>{});
  if (name == "longdouble") return run(LongDouble{});
  throw std::invalid_argument("unknown format " + std::string(name));
}

Grid checked(GridFields fields) {
  const auto [low, width, digits, marked] = fields;
  require(width >= 1 && width <= 62 && digits >= 1, "a grid needs digits of 1 to 62 bits");
  return {low, width, digits, marked};
}

std::tuple<int, int, bool> survey_values(std::string_view format, Vector<const uint8_t> values) {
  const Range range = with_format(format, values.size(), [&]<class F>(F, size_t count) {
    return survey<F>(values.data(), count);
  });
  return {range.low, range.high, range.needs_marks};
}

void add_values(std::string_view format, Vector<const uint8_t> values, GridFields fields,
                uint64_t factor, Vector<int64_t> sums) {
  const Grid grid = checked(fields);
  const size_t columns = sums.size() / grid.stride();
  with_format(format, values.size(), [&]<class F>(F, size_t count) {
    require(columns > 0 && count % columns == 0, "the values are not whole rows of the sums");
    add<F>(values.data(), count / columns, columns, grid, factor, sums.data());
  });
}

void round_sums(std::string_view format, Vector<const int64_t> sums, GridFields fields,
                const Words& divisor, Vector<uint8_t> results) {
  const Grid grid = checked(fields);
  require(!divisor.empty() && divisor.back() >> 63, "the divisor's top bit is not set");
  with_format(format, results.size(), [&]<class F>(F, size_t count) {
    require(count * grid.stride() == sums.size(), "there is not one result for each sum");
    round<F>(sums.data(), count, grid, divisor, results.data());
  });
}

}  // namespace
}  // namespace tercet::exact

NB_MODULE(_exact, module) {
  using namespace tercet::exact;
  using nb::arg;
  module.def("survey", survey_values);
  // A converted copy would take the writes.
  module.def("add", add_values, arg(), arg(), arg(), arg(), arg().noconvert());
  module.def("round", round_sums, arg(), arg(), arg(), arg(), arg().noconvert());
}
