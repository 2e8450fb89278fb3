// A Python number as it travels between ranks.
#pragma once

#include <cstdint>

namespace tercet {

// Ranks may pass numbers of different kinds, and none knows the widest kind until the end. So a
// reduction works on the exact integer and on the floating-point value side by side, and the final
// `kind` says which of the two is the result. Each rank has checked that the op suits its own.
struct Number {
  enum Kind : uint8_t { kBool, kInt, kFloat, kComplex };

  int64_t integer;  // For kBool and kInt; otherwise 0.
  double real;      // For every kind.
  double imag;
  // In a sum, the multiple of 2^64 to add to `integer`, so that only a final value can overflow.
  // In minloc and maxloc, the rank. Otherwise 0.
  int32_t extra;
  Kind kind;
  bool overflows;  // The integer product does not fit. That matters only if the kind stays kInt.
  uint16_t padding;
};
static_assert(sizeof(Number) == 32);

}  // namespace tercet
