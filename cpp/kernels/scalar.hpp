// Helpers for the kernels that take one element at a time.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>

#include "kernels/reduction.hpp"

namespace tercet::kernels::scalar {

template <class T>
T get(const void* array, size_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(array) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void put(void* array, size_t index, const T& value) {
  std::memcpy(static_cast<char*>(array) + index * sizeof(T), &value, sizeof(T));
}

// Which NaN an instruction gives depends on the processor and on the order of its operands.
template <class T>
T canonical(T value) {
  return std::isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
}

// The min or max: a NaN wins, and -0 is below +0.
template <bool Least, class T>
T extreme(T a, T b) {
  if (std::isnan(a) || std::isnan(b)) return std::numeric_limits<T>::quiet_NaN();
  const bool below = a == b ? std::signbit(a) : a < b;
  return below == Least ? a : b;
}

// Whether a wins minloc or maxloc: a NaN beats any number, and the lower rank wins a tie.
template <bool Least, class T>
bool wins(T a, int64_t a_rank, T b, int64_t b_rank) {
  if (std::isnan(a) != std::isnan(b)) return std::isnan(a);
  if (a < b || b < a) return (a < b) == Least;
  return a_rank != b_rank ? a_rank < b_rank : !std::signbit(a);
}

template <class T, T (*Combine)(const T&, const T&), void (*Put)(void*, size_t, const T&) = put<T>>
void fold(void* target, const void* const* sources, size_t source_count, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    T result = get<T>(sources[0], i);
    for (size_t s = 1; s < source_count; ++s) result = Combine(result, get<T>(sources[s], i));
    Put(target, i, result);
  }
}

}  // namespace tercet::kernels::scalar
