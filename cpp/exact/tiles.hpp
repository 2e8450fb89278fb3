// The common cases, as loops over 64-bit words without branches, which compilers vectorise.
#pragma once

#include <vector>

#include "formats.hpp"
#include "grid.hpp"

namespace tercet::exact::tiles {

// How many values go through each loop together. Their words stay in the nearest cache.
constexpr size_t kTile = 128;

// Calls work(i, i * stride) for each i below count. A stride that is known vectorises.
template <class Work>
void strided(size_t count, size_t stride, Work work) {
  const auto loop = [&](size_t step) {
    for (size_t i = 0; i < count; ++i) work(i, i * step);
  };
  stride == 1 ? loop(1) : stride == 2 ? loop(2) : stride == 3 ? loop(3) : loop(stride);
}

// How far x, which is below 2^63, can move left and stay so. Few vector units count leading zeros,
// so this reads the exponent of an exact conversion to double.
inline int64_t headroom(int64_t x) {
  const auto high = static_cast<int64_t>(static_cast<uint64_t>(x) >> 32);
  const int64_t half = high ? high : x;
  const double and_a_half = std::bit_cast<double>(half | 0x4330'0000'0000'0000) - (0x1p52 - 0.5);
  const auto length = static_cast<int64_t>(std::bit_cast<uint64_t>(and_a_half) >> 52) - 1022;
  return (high ? 31 : 63) - length;
}

template <class Format>
Range survey(const uint8_t* values, size_t count) {
  using Bits = typename Format::Stored;
  Bits below_least = Format::kInfinity, most = 0, odd = 0;
  for (size_t i = 0; i < count; ++i) {
    const Bits value = get<Format>(values, i), size = Format::magnitude(value);
    const Bits finite = -Bits{size < Format::kInfinity};
    odd |= static_cast<Bits>(~finite) | Bits{value == Format::kSign};
    most = std::max<Bits>(most, size & finite);
    below_least = std::min<Bits>(below_least, size - 1);  // Zero wraps around, and so drops out.
  }
  if (most == 0) return {1, 0, odd != 0};
  const int high = Format::split(most).exponent + Format::kPrecision;
  return {Format::split(below_least + 1).exponent, high, odd != 0};
}

// Adds factor * values[i] to the digits of sums[i]. A mantissa times `factor` must fit 63 bits.
template <class Format>
void add(const uint8_t* values, size_t count, Grid grid, uint64_t factor, int64_t* sums) {
  uint64_t sizes[kTile], signs[kTile];
  int64_t bits[kTile];
  const uint64_t mask = (uint64_t{1} << grid.width) - 1;
  for (size_t start = 0; start < count; start += kTile) {
    const size_t n = std::min(kTile, count - start);
    for (size_t i = 0; i < n; ++i) {
      const uint64_t value = get<Format>(values, start + i), size = value & (Format::kSign - 1);
      const int64_t steps = std::max<int64_t>(size >> Format::kFractionBits, 1) - 1;
      const uint64_t finite = -uint64_t{size < Format::kInfinity};
      sizes[i] = ((size - (steps << Format::kFractionBits)) & finite) * factor;
      signs[i] = -(value >> Format::kSignBit);
      bits[i] = steps + (Format::kLeastExponent - grid.low);
    }
    for (int64_t digit = 0; digit < grid.digits; ++digit) {
      int64_t* first = sums + start * grid.stride() + digit;
      const int64_t base = digit * grid.width;
      strided(n, grid.stride(), [&](size_t i, size_t at) {
        const uint64_t up = std::min<int64_t>(std::max<int64_t>(bits[i] - base, 0), 63);
        const uint64_t down = std::min<int64_t>(std::max<int64_t>(base - bits[i], 0), 63);
        first[at] += ((sizes[i] >> down << up & mask) ^ signs[i]) - signs[i];
      });
    }
  }
}

// Rounds the digits of each sum, as `nearest` does.
template <class Format>
void round(const int64_t* sums, size_t count, Grid grid, uint8_t* results) {
  std::vector<int64_t> planes(grid.digits * kTile);  // A tile of each digit.
  int64_t signs[kTile], sizes[kTile], exponents[kTile], lost[kTile];
  const int64_t width = grid.width, mask = (int64_t{1} << width) - 1, top = grid.digits - 1;
  for (size_t start = 0; start < count; start += kTile) {
    const size_t n = std::min(kTile, count - start);
    // Carrying from the lowest digit up leaves the sign.
    std::fill_n(signs, kTile, 0);
    for (int64_t digit = 0; digit <= top; ++digit) {
      const int64_t* first = sums + start * grid.stride() + digit;
      int64_t* plane = &planes[digit * kTile];
      const int64_t shift = digit < top ? width : 63;
      strided(n, grid.stride(), [&](size_t i, size_t at) {
        plane[i] = first[at];
        signs[i] = (signs[i] + first[at]) >> shift;
      });
    }
    // Carrying again gives the digits of the absolute value, with the top one in `sizes`.
    std::fill_n(sizes, kTile, 0);
    for (int64_t digit = 0; digit <= top; ++digit) {
      int64_t* plane = &planes[digit * kTile];
      for (size_t i = 0; i < n; ++i) {
        sizes[i] = (sizes[i] >> width) + (plane[i] ^ signs[i]) - signs[i];
        plane[i] = sizes[i] & mask;
      }
    }
    // The leading 63 bits, and whether any below them is set.
    std::fill_n(exponents, kTile, grid.low + top * width);
    std::fill_n(lost, kTile, 0);
    for (int64_t digit = top - 1; digit >= 0; --digit) {
      const int64_t* plane = &planes[digit * kTile];
      for (size_t i = 0; i < n; ++i) {
        const int64_t taken = std::min(headroom(sizes[i]), width), left = width - taken;
        const uint64_t kept = static_cast<uint64_t>(plane[i]) >> left;
        sizes[i] = sizes[i] << taken | kept;
        lost[i] |= plane[i] ^ kept << left;
        exponents[i] -= taken;
      }
    }
    typename Format::Stored rounded[kTile];
    for (size_t i = 0; i < n; ++i) {
      const int64_t lift = headroom(sizes[i]), exponent = exponents[i] - lift;
      const uint64_t size = sizes[i] << lift | int64_t{lost[i] != 0};
      const int64_t dropped =
          std::max<int64_t>(63 - Format::kPrecision, Format::kLeastExponent - exponent);
      const uint64_t shift = std::min<int64_t>(dropped, 63);
      const uint64_t odd = size >> shift & 1;
      const uint64_t mantissa = (((size - 1 + odd) >> (shift - 1)) + 1) >> 1;
      const uint64_t steps =
          std::min<int64_t>(exponent + dropped - Format::kLeastExponent, Format::kTopField);
      const uint64_t joined =
          std::min<uint64_t>((steps << Format::kFractionBits) + mantissa, Format::kInfinity);
      const uint64_t nonzero = -uint64_t{size != 0} & -uint64_t{dropped <= 63};
      rounded[i] = (joined & nonzero) | (signs[i] & Format::kSign);
    }
    std::memcpy(results + start * sizeof *rounded, rounded, n * sizeof *rounded);
  }
}

}  // namespace tercet::exact::tiles
