// Floating-point formats, taken apart into integers and rounded back from them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace tercet::exact {

__extension__ using Int128 = __int128;
__extension__ using Uint128 = unsigned __int128;

inline int leading_zeros(uint64_t x) { return std::countl_zero(x); }
inline int leading_zeros(Uint128 x) {
  const auto high = static_cast<uint64_t>(x >> 64);
  return high ? std::countl_zero(high) : 64 + std::countl_zero(static_cast<uint64_t>(x));
}

// A finite value is ±mantissa * 2^exponent. The others have a mantissa of 0.
template <class Mantissa>
struct Parts {
  Mantissa mantissa;
  int exponent;
  bool negative, finite, nan;
};

// An IEEE 754 format. All work is on its bits, so no floating-point mode can change a result.
template <class Bits, int Precision>
struct Binary {
  using Stored = Bits;
  using Mantissa = uint64_t;
  static constexpr int kPrecision = Precision;
  static constexpr int kSignBit = 8 * sizeof(Bits) - 1, kFractionBits = Precision - 1;
  static constexpr int kTopField = (1 << (kSignBit - kFractionBits)) - 1;
  static constexpr int kLeastExponent = 1 - kTopField / 2 - kFractionBits;
  static constexpr Bits kSign = Bits{1} << kSignBit, kInfinity = Bits{kTopField} << kFractionBits;
  static constexpr Bits kNan = kInfinity | Bits{1} << (kFractionBits - 1);

  // Magnitudes order as the absolute values do, with NaN last.
  static Bits magnitude(Bits x) { return x & ~kSign; }
  static bool is_negative_zero(Bits x) { return x == kSign; }

  static Parts<Mantissa> split(Bits x) {
    const uint64_t size = magnitude(x);
    const int steps = std::max(static_cast<int>(size >> kFractionBits), 1) - 1;
    const bool finite = size < kInfinity;
    const uint64_t mantissa = size - (static_cast<uint64_t>(steps) << kFractionBits);
    return {finite ? mantissa : 0, kLeastExponent + steps, x >= kSign, finite, size > kInfinity};
  }

  // A mantissa that was rounded up to 2^Precision carries into the exponent by itself.
  static Bits join(bool negative, Mantissa mantissa, int exponent) {
    const uint64_t steps = std::min(exponent - kLeastExponent, kTopField);
    const uint64_t size = std::min<uint64_t>((steps << kFractionBits) + mantissa, kInfinity);
    return static_cast<Bits>(size | uint64_t{negative} << kSignBit);
  }
};

// Its layout differs between processors, so the C library takes it apart.
struct LongDouble {
  using Stored = long double;
  using Mantissa = Uint128;
  using Limits = std::numeric_limits<Stored>;
  static constexpr int kPrecision = Limits::digits;
  static constexpr int kLeastExponent = Limits::min_exponent - kPrecision;
  static constexpr Stored kInfinity = Limits::infinity(), kNan = Limits::quiet_NaN();

  static Stored magnitude(Stored x) { return std::fabs(x); }
  static bool is_negative_zero(Stored x) { return x == 0 && std::signbit(x); }

  static Parts<Mantissa> split(Stored x) {
    if (!std::isfinite(x)) return {0, 0, std::signbit(x), false, std::isnan(x)};
    int exponent;
    const Stored whole = std::ldexp(std::frexp(std::fabs(x), &exponent), kPrecision);
    return {static_cast<Mantissa>(whole), exponent - kPrecision, std::signbit(x), true, false};
  }

  static Stored join(bool negative, Mantissa mantissa, int exponent) {
    const Stored size = std::ldexp(static_cast<Stored>(mantissa), exponent);
    return negative ? -size : size;
  }
};

// The value of the format nearest to ±size * 2^exponent, and the even one of two as near.
// `size` is neither 0 nor fills its top bit. If it stands for a value that was cut off, its lowest
// bit is set and lies at least two places below the format's precision.
template <class Format, class Word>
inline typename Format::Stored nearest(bool negative, Word size, int exponent) {
  constexpr int kBits = 8 * sizeof(Word) - 1;
  const int lift = leading_zeros(size) - 1;
  size <<= lift;
  exponent -= lift;
  const int dropped = std::max(kBits - Format::kPrecision, Format::kLeastExponent - exponent);
  if (dropped > kBits) return Format::join(negative, 0, Format::kLeastExponent);
  const Word bias = (Word{1} << (dropped - 1)) - 1 + (size >> dropped & 1);
  const auto mantissa = static_cast<typename Format::Mantissa>((size + bias) >> dropped);
  return Format::join(negative, mantissa, exponent + dropped);
}

}  // namespace tercet::exact
