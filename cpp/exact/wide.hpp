// Integers of any length, for sums that do not fit 128 bits and for dividing them.
#pragma once

#include <span>
#include <vector>

#include "formats.hpp"

namespace tercet::exact {

using Words = std::vector<uint64_t>;  // The least significant comes first.

// A positive number cut to its leading bits. The lowest bit is set if anything was cut off.
struct Leading {
  Uint128 size;
  int exponent;
};

// Turns digits into the leading bits of their value over a divisor. It reuses its memory.
class Divider {
 public:
  // The top bit of the divisor's last word must be set.
  explicit Divider(const Words& divisor) : divisor_(divisor), rest_(divisor.size() + 2) {}

  // Takes the sum of digits[i] * 2^(width * i), and returns its sign: -1, 0 or 1.
  int load(std::span<const int64_t> digits, int width) {
    words_.assign(digits.size() * width / 64 + 3, 0);
    Int128 carry = 0;
    const uint64_t mask = (uint64_t{1} << width) - 1;
    for (size_t i = 0, bit = 0; bit < 64 * words_.size(); ++i, bit += width) {
      if (i < digits.size()) carry += digits[i];
      const Uint128 placed = Uint128{static_cast<uint64_t>(carry) & mask} << bit % 64;
      words_[bit / 64] |= static_cast<uint64_t>(placed);
      if (bit / 64 + 1 < words_.size()) words_[bit / 64 + 1] |= static_cast<uint64_t>(placed >> 64);
      carry >>= width;
    }
    const bool negative = carry < 0;
    if (negative) {
      bool increment = true;
      for (uint64_t& word : words_) {
        word = ~word + increment;
        increment = increment && word == 0;
      }
    }
    while (!words_.empty() && words_.back() == 0) words_.pop_back();
    return negative ? -1 : !words_.empty();
  }

  // The absolute value of what was loaded, which is not 0, over the divisor: 126 or 127 bits.
  Leading quotient() {
    const int length = 64 * static_cast<int>(words_.size()) - leading_zeros(words_.back());
    const int shift = length - (64 * static_cast<int>(rest_.size()) - 2);
    for (size_t i = 0; i < rest_.size(); ++i) rest_[i] = bits_from(shift + 64 * int(i));
    const uint64_t high = divide_at(1), low = divide_at(0);
    const bool inexact = any_below(shift) || std::ranges::any_of(rest_, [](auto x) { return x; });
    return {Uint128{high} << 64 | low | inexact, shift};
  }

 private:
  uint64_t word(int index) const {
    return index >= 0 && index < static_cast<int>(words_.size()) ? words_[index] : 0;
  }

  uint64_t bits_from(int bit) const {
    const Uint128 pair = Uint128{word((bit >> 6) + 1)} << 64 | word(bit >> 6);
    return static_cast<uint64_t>(pair >> (bit & 63));
  }

  bool any_below(int bit) const {
    for (; bit > 0; bit -= 64) {
      if (bits_from(bit - 64)) return true;
    }
    return false;
  }

  // One word of a long division. A guess from the leading words is at most 2 too large.
  uint64_t divide_at(size_t place) {
    uint64_t* rest = rest_.data() + place;
    const size_t n = divisor_.size();
    const Uint128 top = Uint128{rest[n]} << 64 | rest[n - 1];
    auto guess = static_cast<uint64_t>(std::min<Uint128>(top / divisor_.back(), UINT64_MAX));
    Uint128 owed = 0;
    for (size_t i = 0; i <= n; ++i) {
      if (i < n) owed += Uint128{guess} * divisor_[i];
      const auto part = static_cast<uint64_t>(owed);
      owed = (owed >> 64) + (rest[i] < part);
      rest[i] -= part;
    }
    for (bool overdrawn = owed != 0; overdrawn; --guess) {
      Uint128 carry = 0;
      for (size_t i = 0; i <= n; ++i, carry >>= 64) {
        carry += Uint128{rest[i]} + (i < n ? divisor_[i] : 0);
        rest[i] = static_cast<uint64_t>(carry);
      }
      overdrawn = carry == 0;
    }
    return guess;
  }

  Words divisor_, rest_, words_;
};

}  // namespace tercet::exact
