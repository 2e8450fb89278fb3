// Floats as rows of integer digits, which add exactly and in any order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace tercet::exact {

// Digit i of a value counts units of 2^(low + width * i). Digits are signed and never carried: the
// bits above `width` have room for all terms. If `marked`, a word of marks follows the digits.
struct Grid {
  int low, width, digits;
  bool marked;

  size_t stride() const { return digits + marked; }
};

// What digits cannot say. A rank sets a mark once, so each has room to count 2^21 - 1 ranks.
// NaN is marked as both infinities.
constexpr int64_t kPlusInfinity = 1, kMinusInfinity = 1 << 21, kNotMinusZero = int64_t{1} << 42;
inline bool has(int64_t marks, int64_t mark) { return marks & mark * ((1 << 21) - 1); }

// Every finite value is a multiple of 2^low and below 2^high. If all are zero, low > high.
struct Range {
  int low, high;
  bool needs_marks;
};

template <class Format>
typename Format::Stored get(const uint8_t* values, size_t index) {
  typename Format::Stored value;
  std::memcpy(&value, values + index * sizeof value, sizeof value);
  return value;
}

inline int64_t with_sign(uint64_t size, bool negative) {
  return static_cast<int64_t>((size ^ -uint64_t{negative}) + negative);
}

}  // namespace tercet::exact
