// Python numbers to and from the form in which they travel.
#pragma once

#include "kernels/number.hpp"
#include "python/support.hpp"

namespace tercet {

// False unless `object` is exactly a bool, a float, a complex, or an int that fits 64 bits.
bool pack_number(PyObject* object, Number& number);

// Raises OverflowError for an integer outside 64 bits. A located number gives (value, rank).
nb::object unpack_number(const Number& number, bool located);

}  // namespace tercet
