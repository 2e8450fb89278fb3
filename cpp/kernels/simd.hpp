// Vectors, as the GCC and Clang extension has them, and all code that names an instruction.
//
// This header and those that build on it are compiled once for each instruction set. The linker
// keeps only one copy of an inline function, which might then be the AVX-512 copy. So everything
// here lives in a namespace of the instruction set's own, and calls no function of the standard
// library.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#if defined(TERCET_ISA_AVX512) || defined(TERCET_ISA_AVX2)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(TERCET_ISA_NEON)
#include <arm_neon.h>
#endif

#define TERCET_INLINE [[gnu::always_inline]] inline

namespace tercet::kernels::TERCET_ISA {

// Bytes in the widest register, and in the register that serves for short runs.
#if defined(TERCET_ISA_AVX512)
constexpr size_t kWide = 64;
#elif defined(TERCET_ISA_AVX2)
constexpr size_t kWide = 32;
#else
constexpr size_t kWide = 16;
#endif
constexpr size_t kNarrow = 16;

template <class T, size_t Lanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));
};
template <class T, size_t Lanes>
using Vector = typename VectorOf<T, Lanes>::Type;

template <class V>
using LaneOf = std::remove_cvref_t<decltype(std::declval<V>()[0])>;
template <class V>
constexpr size_t kLanes = sizeof(V) / sizeof(LaneOf<V>);

template <size_t Bytes>
using Unsigned = std::conditional_t<
    Bytes == 1, uint8_t,
    std::conditional_t<Bytes == 2, uint16_t, std::conditional_t<Bytes == 4, uint32_t, uint64_t>>>;

// The same bits, seen as lanes of T.
template <class T, class V>
TERCET_INLINE auto view(V v) {
  return (Vector<T, sizeof(V) / sizeof(T)>)v;
}

// The same values, each converted to T.
template <class T, class V>
TERCET_INLINE auto convert(V v) {
  return __builtin_convertvector(v, Vector<T, kLanes<V>>);
}

template <class V>
TERCET_INLINE V splat(LaneOf<V> value) {
  return value - V{};  // Not a sum, which would lose the sign of -0.
}

// In each pair of lanes, the first becomes lane First of the pair and the second lane Second.
template <size_t First, size_t Second, class V, size_t... I>
TERCET_INLINE V shuffle_pairs(V v, std::index_sequence<I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(v, v, (I / 2 * 2 + (I % 2 ? Second : First))...);
#else
  using Indices = Vector<Unsigned<sizeof(LaneOf<V>)>, kLanes<V>>;
  return __builtin_shuffle(v, Indices{(I / 2 * 2 + (I % 2 ? Second : First))...});
#endif
}
template <size_t First, size_t Second, class V>
TERCET_INLINE V shuffle_pairs(V v) {
  return shuffle_pairs<First, Second>(v, std::make_index_sequence<kLanes<V>>{});
}

template <class V, size_t... I>
TERCET_INLINE V alternate(LaneOf<V> even, LaneOf<V> odd, std::index_sequence<I...>) {
  return V{(I % 2 ? odd : even)...};
}
template <class V>
TERCET_INLINE V alternate(LaneOf<V> even, LaneOf<V> odd) {
  return alternate<V>(even, odd, std::make_index_sequence<kLanes<V>>{});
}

// Reads the first Bytes of a vector from any address. The rest is zero.
template <class V, size_t Bytes = sizeof(V)>
TERCET_INLINE V read(const char* address) {
  std::conditional_t<Bytes == sizeof(V), V, Unsigned<Bytes>> bits;
  __builtin_memcpy(&bits, address, Bytes);
  if constexpr (Bytes == sizeof(V)) {
    return bits;
  } else {
    return (V)Vector<Unsigned<Bytes>, sizeof(V) / Bytes>{bits};
  }
}

template <size_t Bytes, class V>
TERCET_INLINE void write(char* address, V v) {
  if constexpr (Bytes == sizeof(V)) {
    __builtin_memcpy(address, &v, Bytes);
  } else {
    const Unsigned<Bytes> bits = view<Unsigned<Bytes>>(v)[0];
    __builtin_memcpy(address, &bits, Bytes);
  }
}

// Writes past the cache, at a multiple of the vector's size. Arm cores notice long runs of writes
// themselves, and get an ordinary store.
template <class V>
TERCET_INLINE void write_streaming(char* address, V v) {
#if defined(TERCET_ISA_AVX512)
  if constexpr (sizeof(V) == 64) return _mm512_stream_si512((__m512i*)address, (__m512i)v);
#endif
#if defined(TERCET_ISA_AVX512) || defined(TERCET_ISA_AVX2)
  if constexpr (sizeof(V) == 32) return _mm256_stream_si256((__m256i*)address, (__m256i)v);
#endif
#if defined(__SSE2__)
  if constexpr (sizeof(V) == 16) return _mm_stream_si128((__m128i*)address, (__m128i)v);
#endif
  write<sizeof(V)>(address, v);
}

// A later release store does not order streaming writes; this does.
TERCET_INLINE void fence_streaming() {
#if defined(__SSE2__)
  _mm_sfence();
#endif
}

// Which NaN an instruction gives depends on the processor and on the order of its operands.
template <class V>
TERCET_INLINE V canonical(V v) {
  return v == v ? v : splat<V>(__builtin_nanf(""));
}

// A format says how a floating-point type lies in memory. `widen` gives the values to compute
// with, and `narrow` rounds them back to nearest even, with one bit pattern for all NaNs.
template <class T>
struct Native {
  using Lane = T;
  using Wide = T;
  TERCET_INLINE static auto widen(auto v) { return v; }
  TERCET_INLINE static auto narrow(auto v) { return canonical(v); }
};

struct Bfloat16 {
  using Lane = uint16_t;
  using Wide = float;

  TERCET_INLINE static auto widen(auto v) { return view<float>(convert<uint32_t>(v) << 16); }

  TERCET_INLINE static auto narrow(auto v) {
    const auto bits = view<uint32_t>(canonical(v));
    return convert<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
  }
};

struct Float16 {
  using Lane = uint16_t;
  using Wide = float;

  template <class V>
  TERCET_INLINE static Vector<float, kLanes<V>> widen(V v) {
#if defined(TERCET_ISA_AVX512) || defined(TERCET_ISA_AVX2)
    if constexpr (kLanes<V> == 4) return _mm_cvtph_ps(_mm_cvtsi64_si128((int64_t)v));
    if constexpr (kLanes<V> == 8) return _mm256_cvtph_ps((__m128i)v);
#if defined(TERCET_ISA_AVX512)
    if constexpr (kLanes<V> == 16) return _mm512_maskz_cvtph_ps(0xffff, (__m256i)v);
#endif
#elif defined(TERCET_ISA_NEON)
    return vcvt_f32_f16((float16x4_t)v);
#else
    const auto bits = convert<int32_t>(v);
    const auto size = bits & 0x7fff;
    auto wide = (size << 13) + ((127 - 15) << 23);
    wide = size < 0x0400 ? view<int32_t>(convert<float>(size) * 0x1p-24f) : wide;  // Subnormal.
    wide = size >= 0x7c00 ? wide | 0x7f800000 : wide;
    wide = size > 0x7c00 ? wide | 0x00400000 : wide;  // The instructions make a NaN quiet.
    return view<float>(view<uint32_t>(wide) | view<uint32_t>(bits & 0x8000) << 16);
#endif
  }

  template <class V>
  TERCET_INLINE static Vector<uint16_t, kLanes<V>> narrow(V v) {
    using Result = Vector<uint16_t, kLanes<V>>;
    v = canonical(v);
#if defined(TERCET_ISA_AVX512) || defined(TERCET_ISA_AVX2)
    constexpr int kNearest = _MM_FROUND_TO_NEAREST_INT;
    if constexpr (kLanes<V> == 4) return (Result)_mm_cvtsi128_si64(_mm_cvtps_ph(v, kNearest));
    if constexpr (kLanes<V> == 8) return (Result)_mm256_cvtps_ph(v, kNearest);
#if defined(TERCET_ISA_AVX512)
    if constexpr (kLanes<V> == 16) return (Result)_mm512_maskz_cvtps_ph(0xffff, v, kNearest);
#endif
#elif defined(TERCET_ISA_NEON)
    return (Result)vcvt_f16_f32(v);
#else
    const auto bits = view<int32_t>(v);
    const auto size = bits & 0x7fffffff;
    using Bits = decltype(+size);
    auto half = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    // Floats near 0.5 are 2^-24 apart, as subnormal halves are, so this addition does the rounding.
    const auto subnormal = view<int32_t>(view<float>(size) + 0.5f) - 0x3f000000;
    half = size < (127 - 14) << 23 ? subnormal : half;
    half = size >= (127 + 16) << 23 ? splat<Bits>(0x7c00) : half;
    half = size > 0x7f800000 ? splat<Bits>(0x7e00) : half;
    return __builtin_convertvector(half | (bits >> 16 & 0x8000), Result);
#endif
  }
};

}  // namespace tercet::kernels::TERCET_ISA
