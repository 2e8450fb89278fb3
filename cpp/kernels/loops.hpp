// The loops that apply an operation or a stage (see operations.hpp) to whole arrays.
//
// No loop touches a byte outside its range: the neighbouring bytes may belong to another rank.
#pragma once

#include "kernels/reduction.hpp"
#include "kernels/simd.hpp"

namespace tercet::kernels::TERCET_ISA {

// Below this many bytes, aligning the target costs more than it saves, and so does streaming.
constexpr size_t kLongRun = 1024;

// What an operation reads from memory to fill a register of the given size.
template <class Op, size_t Register>
using Block = Vector<typename Op::Lane, Register / sizeof(typename Op::Wide)>;

// All sources are read before the caller writes, which lets the target be any one of them.
template <class Op, class V, size_t Bytes = sizeof(V)>
TERCET_INLINE V fold_block(const void* const* sources, size_t source_count, size_t at) {
  auto result = Op::enter(read<V, Bytes>(static_cast<const char*>(sources[0]) + at));
  size_t next = 1;
  do {
    const V operand = read<V, Bytes>(static_cast<const char*>(sources[next]) + at);
    result = Op::combine(result, Op::enter(operand));
  } while (++next < source_count);
  return Op::leave(result);
}

template <class Op>
[[gnu::noinline]] void fold_short(char* target, const void* const* sources, size_t source_count,
                                  size_t at, size_t end) {
  using V = Block<Op, kNarrow>;
  for (; at + sizeof(V) <= end; at += sizeof(V)) {
    write<sizeof(V)>(target + at, fold_block<Op, V>(sources, source_count, at));
  }
  if constexpr (Op::kItemSize < sizeof(V)) {
    for (; at < end; at += Op::kItemSize) {
      write<Op::kItemSize>(target + at,
                           fold_block<Op, V, Op::kItemSize>(sources, source_count, at));
    }
  }
}

template <class V>
TERCET_INLINE void write_block(Target target, size_t at, V v) {
  char* address = static_cast<char*>(target.address) + at;
  if (__builtin_expect(target.streaming, false)) {
    write_streaming(address, v);
  } else {
    write<sizeof(V)>(address, v);
  }
}

// With a fixed number of sources their addresses stay in registers.
template <class Op, size_t... Rest>
TERCET_INLINE void fold_fixed(Target first, Target second, const void* const* sources, size_t at,
                              size_t end) {
  using V = Block<Op, kWide>;
  const char* const from[] = {static_cast<const char*>(sources[0]),
                              static_cast<const char*>(sources[Rest])...};
  for (; at < end; at += sizeof(V)) {
    auto result = Op::enter(read<V>(from[0] + at));
    ((result = Op::combine(result, Op::enter(read<V>(from[Rest] + at)))), ...);
    const V value = Op::leave(result);
    write_block(first, at, value);
    if (second.address) write_block(second, at, value);
  }
}

template <class Op>
[[gnu::noinline]] void fold_long(Target first, Target second, const void* const* sources,
                                 size_t source_count, size_t bytes) {
  using V = Block<Op, kWide>;
  auto* target = static_cast<char*>(first.address);
  auto* twin = static_cast<char*>(second.address);
  // A complex number may be aligned only to its parts. Then no whole number of them aligns it.
  const size_t gap = -reinterpret_cast<uintptr_t>(target) % sizeof(V);
  const bool align = bytes >= kLongRun && gap % Op::kItemSize == 0;
  const size_t begin = align ? gap : 0;
  const size_t end = bytes - (bytes - begin) % sizeof(V);
  first.streaming &= align;
  second.streaming &= align && (reinterpret_cast<uintptr_t>(twin) + begin) % sizeof(V) == 0;

  if (begin > 0) fold_short<Op>(target, sources, source_count, 0, begin);
  if (source_count == 2) {
    fold_fixed<Op, 1>(first, second, sources, begin, end);
  } else if (source_count == 3) {
    fold_fixed<Op, 1, 2>(first, second, sources, begin, end);
  } else if (source_count == 4) {
    fold_fixed<Op, 1, 2, 3>(first, second, sources, begin, end);
  } else {
    for (size_t at = begin; at < end; at += sizeof(V)) {
      const V value = fold_block<Op, V>(sources, source_count, at);
      write_block(first, at, value);
      if (twin) write_block(second, at, value);
    }
  }
  if (end < bytes) fold_short<Op>(target, sources, source_count, end, bytes);
  if (twin) {
    __builtin_memcpy(twin, target, begin);
    __builtin_memcpy(twin + end, target + end, bytes - end);
  }
  if (first.streaming || second.streaming) fence_streaming();
}

// An element of ItemSize bytes may hold several of the operation's, so that types share loops.
template <class Op, size_t ItemSize, bool Streaming>
void fold(void* target, const void* const* sources, size_t source_count, size_t count) {
  const size_t bytes = count * ItemSize;
  if (bytes < sizeof(Block<Op, kWide>)) {
    fold_short<Op>(static_cast<char*>(target), sources, source_count, 0, bytes);
  } else {
    fold_long<Op>({target, Streaming}, {}, sources, source_count, bytes);
  }
}

template <class Op, size_t ItemSize>
void fold_twice(Target first, Target second, const void* const* sources, size_t source_count,
                size_t count) {
  fold_long<Op>(first, second, sources, source_count, count * ItemSize);
}

template <class Stage>
[[gnu::noinline]] void run_stage(char* target, const char* source, size_t lanes, Scaling scaling) {
  using From = typename Stage::From;
  constexpr size_t kIn = sizeof(From), kOut = sizeof(typename Stage::To);
  constexpr size_t kLargest = kIn > kOut ? kIn : kOut;
  constexpr size_t kStep = kWide / kLargest, kItem = Stage::kLanesPerItem;
  size_t at = 0;
  for (; at + kStep <= lanes; at += kStep) {
    const auto v = read<Vector<From, kStep>>(source + at * kIn);
    write<kStep * kOut>(target + at * kOut, Stage::apply(v, scaling));
  }
  for (; at < lanes; at += kItem) {
    const auto v = read<Vector<From, kNarrow / kLargest>, kItem * kIn>(source + at * kIn);
    write<kItem * kOut>(target + at * kOut, Stage::apply(v, scaling));
  }
}

template <class Stage, size_t Lanes = Stage::kLanesPerItem>
void load(void* working, const void* input, size_t count, const Scaling& scaling) {
  run_stage<Stage>(static_cast<char*>(working), static_cast<const char*>(input), count * Lanes,
                   scaling);
}

template <class Stage, size_t Lanes = Stage::kLanesPerItem>
void store(void* output, int64_t*, const void* working, size_t count, const Scaling& scaling) {
  run_stage<Stage>(static_cast<char*>(output), static_cast<const char*>(working), count * Lanes,
                   scaling);
}

}  // namespace tercet::kernels::TERCET_ISA
