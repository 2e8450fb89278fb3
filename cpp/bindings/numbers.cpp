#include "bindings/numbers.hpp"

#include <cstring>
#include <stdexcept>

#include "bindings/bindings.hpp"

namespace nb = nanobind;
using namespace nb::literals;

namespace tercet {
namespace {

nb::object value_of(const Number& number, bool located) {
  switch (number.kind) {
    case Number::kBool:
      return nb::bool_(number.integer != 0);
    case Number::kInt:
      if ((number.faults & Number::kOverflow) || (number.extra && !located)) {
        nb::str message("the result, about {:.3e}, does not fit in 64 bits; pass floats instead");
        throw std::overflow_error(message.format(number.real).c_str());
      }
      return nb::int_(number.integer);
    case Number::kFloat:
      return nb::float_(number.real);
    default:
      return nb::steal(PyComplex_FromDoubles(number.real, number.imag));
  }
}

}  // namespace

bool pack_number(PyObject* object, Number& number) {
  number = {};
  if (PyFloat_CheckExact(object)) {
    number.kind = Number::kFloat;
    number.real = PyFloat_AS_DOUBLE(object);
  } else if (PyLong_CheckExact(object) || PyBool_Check(object)) {
    int overflow;
    number.kind = PyBool_Check(object) ? Number::kBool : Number::kInt;
    number.integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    number.real = static_cast<double>(number.integer);
    return !overflow;
  } else if (PyComplex_CheckExact(object)) {
    number.kind = Number::kComplex;
    number.real = PyComplex_RealAsDouble(object);
    number.imag = PyComplex_ImagAsDouble(object);
  } else {
    return false;
  }
  return true;
}

nb::object unpack_number(const Number& number, bool located) {
  nb::object value = value_of(number, located);
  return located ? nb::make_tuple(value, number.extra) : value;
}

void bind_numbers(nb::module_& module) {
  module.def(
      "pack_number",
      [](nb::handle value) {
        Number number;
        if (!pack_number(value.ptr(), number)) {
          throw std::overflow_error(nb::str("{!r} does not fit in 64 bits").format(value).c_str());
        }
        return nb::bytes(&number, sizeof number);
      },
      "value"_a);
  module.def(
      "unpack_number",
      [](const nb::bytes& packed, bool located) {
        Number number;
        if (packed.size() != sizeof number) throw nb::value_error("not a packed number");
        std::memcpy(&number, packed.data(), sizeof number);
        return unpack_number(number, located);
      },
      "packed"_a, "located"_a);
}

}  // namespace tercet
