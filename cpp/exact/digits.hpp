// From floats to digits and back, for every format, weight and divisor.
#pragma once

#include <concepts>

#include "formats.hpp"
#include "grid.hpp"
#include "tiles.hpp"
#include "wide.hpp"

namespace tercet::exact {

// Runs `work`, compiled for the widest vectors that this processor has.
#if defined(__x86_64__)
template <class Work>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] auto with_avx512(Work work) {
  return work();
}

template <class Work>
[[gnu::target("avx2"), gnu::flatten]] auto with_avx2(Work work) {
  return work();
}
#endif

template <class Work>
auto vectorised(Work work) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    return with_avx512(work);
  }
  if (__builtin_cpu_supports("avx2")) return with_avx2(work);
#endif
  return work();
}

template <class Format>
constexpr bool kHasBits = std::integral<typename Format::Stored>;

template <class Format>
Range survey_each(const uint8_t* values, size_t count) {
  using Stored = typename Format::Stored;
  Stored least = Format::kInfinity, most = 0;
  unsigned odd = 0;
  for (size_t i = 0; i < count; ++i) {
    const Stored value = get<Format>(values, i), size = Format::magnitude(value);
    const bool finite = size < Format::kInfinity;
    odd |= unsigned{!finite} | unsigned{Format::is_negative_zero(value)};
    most = std::max(most, finite ? size : Stored{0});
    least = std::min(least, size > 0 ? size : Format::kInfinity);
  }
  if (most == 0) return {1, 0, odd != 0};
  const int high = Format::split(most).exponent + Format::kPrecision;
  return {Format::split(least).exponent, high, odd != 0};
}

template <class Format>
Range survey(const uint8_t* values, size_t count) {
  if constexpr (kHasBits<Format>) {
    return vectorised([=] { return tiles::survey<Format>(values, count); });
  } else {
    return survey_each<Format>(values, count);
  }
}

// Adds ±size * 2^bit.
inline void deposit(int64_t* digits, int width, Uint128 size, int bit, bool negative) {
  if (size == 0) return;
  const uint64_t mask = (uint64_t{1} << width) - 1;
  digits += bit / width;
  bit %= width;
  *digits += with_sign(static_cast<uint64_t>(size) << bit & mask, negative);
  for (size >>= width - bit; size; size >>= width) {
    *++digits += with_sign(static_cast<uint64_t>(size) & mask, negative);
  }
}

template <class Format>
void add_digits(const uint8_t* values, size_t count, Grid grid, uint64_t factor, int64_t* sums) {
  if constexpr (kHasBits<Format>) {
    if (count >= 8 && factor >> (63 - Format::kPrecision) == 0) {
      return vectorised([=] { tiles::add<Format>(values, count, grid, factor, sums); });
    }
  }
  for (size_t i = 0; i < count; ++i, sums += grid.stride()) {
    const auto x = Format::split(get<Format>(values, i));
    const int bit = x.exponent - grid.low;  // Out of range only where the mantissa is 0.
    deposit(sums, grid.width, Uint128{static_cast<uint64_t>(x.mantissa)} * factor, bit, x.negative);
    if constexpr (Format::kPrecision > 64) {
      deposit(sums, grid.width, (x.mantissa >> 64) * factor, bit + 64, x.negative);
    }
  }
}

template <class Format>
void add_marks(const uint8_t* values, size_t count, Grid grid, int64_t* sums) {
  for (size_t i = 0; i < count; ++i, sums += grid.stride()) {
    const auto value = get<Format>(values, i);
    int64_t marks = Format::is_negative_zero(value) ? 0 : kNotMinusZero;
    if (!(Format::magnitude(value) < Format::kInfinity)) {
      const auto x = Format::split(value);
      marks |= x.negative ? kMinusInfinity : kPlusInfinity;
      if (x.nan) marks |= kPlusInfinity | kMinusInfinity;
    }
    sums[grid.digits] |= marks;
  }
}

// Adds factor * values[row][column] to sums[column], for every row.
template <class Format>
void add(const uint8_t* values, size_t rows, size_t columns, Grid grid, uint64_t factor,
         int64_t* sums) {
  for (; rows > 0; --rows, values += columns * sizeof(typename Format::Stored)) {
    add_digits<Format>(values, columns, grid, factor, sums);
    if (grid.marked) add_marks<Format>(values, columns, grid, sums);
  }
}

template <class Format>
void put(uint8_t* results, size_t index, typename Format::Stored value) {
  // The x87 format fills 10 of its bytes. The others must not differ between ranks either.
  constexpr size_t kUsed = Format::kPrecision == 64 ? 10 : sizeof value;
  std::memcpy(results + index * sizeof value, &value, kUsed);
  std::memset(results + index * sizeof value + kUsed, 0, sizeof value - kUsed);
}

// For one or two digits over a divisor of one word, one division gives enough bits.
template <class Format>
typename Format::Stored short_quotient(const int64_t* digits, Grid grid, uint64_t divisor) {
  const Int128 sum = digits[0] + (grid.digits == 2 ? Int128{digits[1]} << grid.width : 0);
  if (sum == 0) return 0;
  const Int128 sign = sum >> 127;
  Uint128 size = (sum ^ sign) - sign;
  const int lift = leading_zeros(size) - 2;  // So that the quotient has 62 or 63 bits.
  size <<= lift;
  const auto quotient = static_cast<uint64_t>(size / divisor);
  const bool inexact = static_cast<uint64_t>(size) != quotient * divisor;
  return nearest<Format>(sign != 0, quotient | inexact, grid.low - lift);
}

template <class Format>
void round_digits(const int64_t* sums, size_t count, Grid grid, const Words& divisor,
                  uint8_t* results) {
  if constexpr (kHasBits<Format>) {
    if (divisor.size() == 1 && std::has_single_bit(divisor[0])) {
      grid.low -= 63;
      return vectorised([=] { tiles::round<Format>(sums, count, grid, results); });
    }
    if (divisor.size() == 1 && grid.digits <= 2) {
      for (size_t i = 0; i < count; ++i, sums += grid.stride()) {
        put<Format>(results, i, short_quotient<Format>(sums, grid, divisor[0]));
      }
      return;
    }
  }
  Divider divider(divisor);
  for (size_t i = 0; i < count; ++i, sums += grid.stride()) {
    typename Format::Stored value = 0;
    if (const int sign = divider.load({sums, static_cast<size_t>(grid.digits)}, grid.width)) {
      const Leading leading = divider.quotient();
      value = nearest<Format>(sign < 0, leading.size, grid.low + leading.exponent);
    }
    put<Format>(results, i, value);
  }
}

// Rounds each sum / divisor. The top bit of the divisor's last word must be set.
template <class Format>
void round(const int64_t* sums, size_t count, Grid grid, const Words& divisor, uint8_t* results) {
  round_digits<Format>(sums, count, grid, divisor, results);
  for (size_t i = 0; grid.marked && i < count; ++i) {
    const int64_t marks = sums[i * grid.stride() + grid.digits];
    const bool plus = has(marks, kPlusInfinity), minus = has(marks, kMinusInfinity);
    if (plus && minus) {
      put<Format>(results, i, Format::kNan);
    } else if (plus || minus) {
      put<Format>(results, i, Format::join(minus, 1, 1 << 20));  // Overflows in every format.
    } else if (marks == 0) {
      put<Format>(results, i, Format::join(true, 0, Format::kLeastExponent));
    }
  }
}

}  // namespace tercet::exact
