// Floats as rows of integer digits, which add exactly and in any order.
#pragma once

#include <cstring>

#include "formats.hpp"
#include "wide.hpp"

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

template <class Format>
Range survey(const uint8_t* values, size_t count) {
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

inline int64_t with_sign(uint64_t size, bool negative) {
  return static_cast<int64_t>((size ^ -uint64_t{negative}) + negative);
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

// `Digits` is the grid's number of digits, or 0 for any. Ordinary data has one or two.
template <class Format, int Digits>
void add_rows(const uint8_t* values, size_t rows, size_t columns, Grid grid, uint64_t factor,
              int64_t* sums) {
  for (size_t row = 0; row < rows; ++row) {
    int64_t* digits = sums;
    for (size_t column = 0; column < columns; ++column, digits += grid.stride()) {
      const auto x = Format::split(get<Format>(values, row * columns + column));
      const int bit = x.exponent - grid.low;  // Out of range only where the mantissa is 0.
      const auto mantissa = static_cast<uint64_t>(x.mantissa);
      if constexpr (Digits == 1) {
        digits[0] += with_sign(mantissa * factor << (bit & 63), x.negative);
      } else if constexpr (Digits == 2) {
        const Uint128 size = Uint128{mantissa} * factor << (bit & 127);
        const uint64_t mask = (uint64_t{1} << grid.width) - 1;
        digits[0] += with_sign(static_cast<uint64_t>(size) & mask, x.negative);
        digits[1] += with_sign(static_cast<uint64_t>(size >> (grid.width & 63)), x.negative);
      } else {
        deposit(digits, grid.width, Uint128{mantissa} * factor, bit, x.negative);
        if constexpr (Format::kPrecision > 64) {
          deposit(digits, grid.width, (x.mantissa >> 64) * factor, bit + 64, x.negative);
        }
      }
      if (grid.marked) {
        int64_t marks = x.finite && x.negative && x.mantissa == 0 ? 0 : kNotMinusZero;
        if (!x.finite) marks |= x.negative ? kMinusInfinity : kPlusInfinity;
        if (x.nan) marks |= kPlusInfinity | kMinusInfinity;
        digits[grid.digits] |= marks;
      }
    }
  }
}

template <class Format>
constexpr bool kIsNarrow = Format::kPrecision <= 53;

// Adds factor * values[row][column] to sums[column], for every row.
template <class Format>
void add(const uint8_t* values, size_t rows, size_t columns, Grid grid, uint64_t factor,
         int64_t* sums) {
  auto run = add_rows<Format, 0>;
  if constexpr (kIsNarrow<Format>) {
    if (grid.digits <= 2) run = grid.digits == 1 ? add_rows<Format, 1> : add_rows<Format, 2>;
  }
  run(values, rows, columns, grid, factor, sums);
}

// Writes finite(digits) for each sum that its marks do not settle.
template <class Format, class Finite>
void store(const int64_t* sums, size_t count, Grid grid, uint8_t* results, Finite finite) {
  for (size_t i = 0; i < count; ++i, sums += grid.stride()) {
    typename Format::Stored value = finite(sums);
    if (grid.marked) {
      const int64_t marks = sums[grid.digits];
      const bool plus = has(marks, kPlusInfinity), minus = has(marks, kMinusInfinity);
      if (plus || minus) value = plus && minus ? Format::kNan : Format::join(minus, 1, 1 << 20);
      if (marks == 0) value = Format::join(true, 0, Format::kLeastExponent);
    }
    // The x87 format fills 10 of its bytes. The others must not differ between ranks either.
    constexpr size_t kUsed = Format::kPrecision == 64 ? 10 : sizeof value;
    std::memcpy(results + i * sizeof value, &value, kUsed);
    std::memset(results + i * sizeof value + kUsed, 0, sizeof value - kUsed);
  }
}

// Rounds each sum / divisor. The top bit of the divisor's last word must be set.
template <class Format>
void round(const int64_t* sums, size_t count, Grid grid, const Words& divisor, uint8_t* results) {
  using Stored = typename Format::Stored;
  const auto each = [&](auto finite) { store<Format>(sums, count, grid, results, finite); };
  if constexpr (kIsNarrow<Format>) {
    const uint64_t by = divisor[0];
    const bool only_shifts = std::has_single_bit(by);
    if (divisor.size() == 1 && grid.digits == 1 && only_shifts) {
      return each([=](const int64_t* digits) -> Stored {
        const bool negative = digits[0] < 0;
        const uint64_t size = with_sign(digits[0], negative);
        return size ? nearest<Format>(negative, size, grid.low - 63) : 0;
      });
    }
    if (divisor.size() == 1 && grid.digits <= 2) {
      return each([=](const int64_t* digits) -> Stored {
        const Int128 sum = digits[0] + (grid.digits == 2 ? Int128{digits[1]} << grid.width : 0);
        if (sum == 0) return 0;
        const Int128 sign = sum >> 127;
        Uint128 size = (sum ^ sign) - sign;
        const int lift = leading_zeros(size) - 2;  // So that the quotient has 62 or 63 bits.
        size <<= lift;
        const auto quotient = static_cast<uint64_t>(only_shifts ? size >> 63 : size / by);
        const bool inexact = static_cast<uint64_t>(size) != quotient * by;
        return nearest<Format>(sign != 0, quotient | inexact, grid.low - lift);
      });
    }
  }
  Divider divider(divisor);
  each([&](const int64_t* digits) -> Stored {
    const int sign = divider.load({digits, static_cast<size_t>(grid.digits)}, grid.width);
    if (sign == 0) return 0;
    const Leading leading = divider.quotient();
    return nearest<Format>(sign < 0, leading.size, grid.low + leading.exponent);
  });
}

}  // namespace tercet::exact
