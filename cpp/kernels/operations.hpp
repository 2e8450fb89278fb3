// The arithmetic of each kernel, on vectors of any width. loops.hpp applies it to arrays.
#pragma once

#include "kernels/reduction.hpp"
#include "kernels/simd.hpp"

namespace tercet::kernels::TERCET_ISA {

// A fold computes leave(combine(combine(enter(a), enter(b)), enter(c))). These are the defaults.
template <class T, size_t LanesPerItem = 1>
struct Operation {
  using Lane = T;  // What lies in memory.
  using Wide = T;  // What `enter` makes of it.
  static constexpr size_t kItemSize = LanesPerItem * sizeof(T);
  TERCET_INLINE static auto enter(auto v) { return v; }
  TERCET_INLINE static auto leave(auto v) { return v; }
};

struct Add {
  TERCET_INLINE static auto combine(auto a, auto b) { return a + b; }
};
struct Multiply {
  TERCET_INLINE static auto combine(auto a, auto b) { return a * b; }
};
struct Least {
  TERCET_INLINE static auto combine(auto a, auto b) { return a < b ? a : b; }
};
struct Greatest {
  TERCET_INLINE static auto combine(auto a, auto b) { return a > b ? a : b; }
};
struct And {
  TERCET_INLINE static auto combine(auto a, auto b) { return a & b; }
};
struct Or {
  TERCET_INLINE static auto combine(auto a, auto b) { return a | b; }
};
struct Xor {
  TERCET_INLINE static auto combine(auto a, auto b) { return a ^ b; }
};

template <class T, class Combine>
struct Integer : Operation<T>, Combine {};

// NumPy reads any byte but 0 as true.
template <class Combine>
struct Boolean : Operation<uint8_t>, Combine {
  template <class V>
  TERCET_INLINE static V enter(V v) {
    return Least::combine(v, splat<V>(1));
  }
};

// A NaN stays a NaN through sums and products, so it is enough to make it canonical at the end.
template <class Format, class Combine>
struct Floating : Operation<typename Format::Lane>, Combine {
  using Wide = typename Format::Wide;
  TERCET_INLINE static auto enter(auto v) { return Format::widen(v); }
  TERCET_INLINE static auto leave(auto v) { return Format::narrow(v); }
};

// (ac - bd) + (bc + ad)i. Each product is rounded, so the operands may swap.
template <class T>
struct ComplexProduct : Operation<T, 2> {
  template <class V>
  TERCET_INLINE static V combine(V a, V b) {
    const V cross = shuffle_pairs<1, 0>(a) * shuffle_pairs<1, 1>(b);
    return a * shuffle_pairs<0, 0>(b) + cross * alternate<V>(-1, 1);
  }
  TERCET_INLINE static auto leave(auto v) { return canonical(v); }
};

// min or max of floats, compared as signed integers T in which -0 is below +0 and a NaN beats all.
template <class T, T Infinity, class Combine>
struct FloatingExtreme : Operation<T>, Combine {
  static constexpr T kMagnitude = std::make_unsigned_t<T>(-1) >> 1;
  static constexpr T kNan = (Infinity | Infinity >> 1);
  static constexpr T kWinner = std::is_same_v<Combine, Least> ? ~kMagnitude : kMagnitude;

  // Reverses the order of the negative numbers. It is its own inverse.
  TERCET_INLINE static auto flip(auto v) { return v ^ (v >> (8 * sizeof(T) - 1) & kMagnitude); }

  template <class V>
  TERCET_INLINE static V enter(V v) {
    return (v & kMagnitude) > Infinity ? splat<V>(kWinner) : flip(v);
  }
  template <class V>
  TERCET_INLINE static V leave(V v) {
    return v == kWinner ? splat<V>(kNan) : flip(v);
  }
};

// The lesser of two keys that each have a major and a minor word.
struct LeastPair : Operation<uint64_t, 2> {
  template <class V>
  TERCET_INLINE static V combine(V a, V b) {
    const V less = (V)(a < b);
    const V first = shuffle_pairs<0, 0>(less | ((V)(a == b) & shuffle_pairs<1, 1>(less)));
    return (a & first) | (b & ~first);
  }
};

// A stage is a load or a store: `apply` turns lanes of From into as many lanes of To.
template <class In, class Out, size_t LanesPerItem = 1>
struct Stage {
  using From = In;
  using To = Out;
  static constexpr size_t kLanesPerItem = LanesPerItem;
};

template <class Format>
struct Widen : Stage<typename Format::Lane, typename Format::Wide> {
  TERCET_INLINE static auto apply(auto v, Scaling) { return Format::widen(v); }
};

template <class Format>
struct Narrow : Stage<typename Format::Wide, typename Format::Lane> {
  TERCET_INLINE static auto apply(auto v, Scaling) { return Format::narrow(v); }
};

template <class Format>
struct Weigh : Widen<Format> {
  TERCET_INLINE static auto apply(auto v, Scaling scaling) {
    const auto product = canonical(Format::widen(v) * typename Format::Wide(scaling.weight));
    return scaling.weight == 0 ? decltype(product){} : product;
  }
};

template <class Format>
struct Divide : Narrow<Format> {
  TERCET_INLINE static auto apply(auto v, Scaling scaling) {
    return Format::narrow(v / typename Format::Wide(scaling.divisor));
  }
};

// The bits One where any bit of Mask is set, and zero elsewhere. After this, a logical operation
// on any type is the bitwise operation on its bytes.
template <class T, T Mask = T(-1), T One = 1>
struct Truth : Stage<T, T> {
  template <class V>
  TERCET_INLINE static V apply(V v, Scaling) {
    return (V)((v & Mask) != 0) & One;
  }
};

template <class T, T One>
using FloatingTruth = Truth<T, (T(-1) >> 1), One>;

template <class T, T One>
struct ComplexTruth : Stage<T, T, 2> {
  template <class V>
  TERCET_INLINE static V apply(V v, Scaling scaling) {
    const V either = v | shuffle_pairs<1, 0>(v);
    return FloatingTruth<T, One>::apply(either, scaling) & alternate<V>(One, 0);
  }
};

}  // namespace tercet::kernels::TERCET_ISA
