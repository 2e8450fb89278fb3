// Which loop serves each type and operation. Compiled once for each instruction set: see simd.hpp.
#include "kernels/catalog.hpp"
#include "kernels/loops.hpp"
#include "kernels/operations.hpp"

namespace tercet::kernels::TERCET_ISA {
namespace {

constexpr Reduction kUnsuitable;

template <class Operation, size_t WorkingSize = Operation::kItemSize>
Reduction folding(Load load = nullptr, Store store = nullptr, size_t item_size = WorkingSize) {
  return {fold<Operation, WorkingSize, false>,
          fold<Operation, WorkingSize, true>,
          load,
          store,
          item_size,
          WorkingSize,
          fold_twice<Operation, WorkingSize>};
}

// The operations that need to know only a type's size, and what is true in it.
template <size_t Size>
Reduction find_logical(Op op, Load truth) {
  if (op == Op::kLand) return folding<Integer<uint8_t, And>, Size>(truth);
  if (op == Op::kLor) return folding<Integer<uint8_t, Or>, Size>(truth);
  if (op == Op::kLxor) return folding<Integer<uint8_t, Xor>, Size>(truth);
  return kUnsuitable;
}

Reduction find_located(const Query& query, size_t item_size) {
  Reduction reduction = item_size <= 4 ? folding<Integer<uint64_t, Least>>() : folding<LeastPair>();
  reduction.item_size = item_size;
  add_located_stages(query, reduction);
  return reduction;
}

Reduction find_bool(const Query& query) {
  switch (query.op) {
    case Op::kProd:
    case Op::kMin:
    case Op::kLand:
    case Op::kBand:
      return folding<Boolean<And>>();
    case Op::kMax:
    case Op::kLor:
    case Op::kBor:
      return folding<Boolean<Or>>();
    case Op::kLxor:
    case Op::kBxor:
      return folding<Boolean<Xor>>();
    case Op::kMinloc:
    case Op::kMaxloc:
      return find_located(query, 1);
    default:
      return kUnsuitable;
  }
}

template <class T>
Reduction find_integer(const Query& query) {
  using Bits = std::make_unsigned_t<T>;  // Wraps, and gives the bits of the signed result too.
  switch (query.op) {
    case Op::kSum:
      return folding<Integer<Bits, Add>>();
    case Op::kProd:
      return folding<Integer<Bits, Multiply>>();
    case Op::kMin:
      return folding<Integer<T, Least>>();
    case Op::kMax:
      return folding<Integer<T, Greatest>>();
    case Op::kBand:
      return folding<Integer<uint8_t, And>, sizeof(T)>();
    case Op::kBor:
      return folding<Integer<uint8_t, Or>, sizeof(T)>();
    case Op::kBxor:
      return folding<Integer<uint8_t, Xor>, sizeof(T)>();
    case Op::kMinloc:
    case Op::kMaxloc:
      return find_located(query, sizeof(T));
    default:
      return find_logical<sizeof(T)>(query.op, load<Truth<Bits>>);
  }
}

template <class Format, class Combine>
Reduction find_arithmetic(const Query& query) {
  using Wide = typename Format::Wide;
  if constexpr (sizeof(Wide) > sizeof(typename Format::Lane)) {
    if (!query.single_fold) {
      return folding<Floating<Native<Wide>, Combine>>(load<Widen<Format>>, store<Narrow<Format>>,
                                                      sizeof(typename Format::Lane));
    }
  }
  return folding<Floating<Format, Combine>>();
}

template <class Format, size_t Parts>
Reduction find_mean(const Query& query) {
  using Wide = typename Format::Wide;
  Load first = nullptr;
  if constexpr (sizeof(Wide) > sizeof(typename Format::Lane)) first = load<Widen<Format>, Parts>;
  if (query.weighted) first = load<Weigh<Format>, Parts>;
  return folding<Floating<Native<Wide>, Add>, Parts * sizeof(Wide)>(
      first, store<Divide<Format>, Parts>, Parts * sizeof(typename Format::Lane));
}

// Infinity and One are the bits of those values.
template <class Format, uint64_t Infinity, uint64_t One>
Reduction find_floating(const Query& query) {
  using Bits = Unsigned<sizeof(typename Format::Lane)>;
  using Signed = std::make_signed_t<Bits>;
  switch (query.op) {
    case Op::kSum:
      return find_arithmetic<Format, Add>(query);
    case Op::kProd:
      return find_arithmetic<Format, Multiply>(query);
    case Op::kMean:
      return find_mean<Format, 1>(query);
    case Op::kMin:
      return folding<FloatingExtreme<Signed, Infinity, Least>>();
    case Op::kMax:
      return folding<FloatingExtreme<Signed, Infinity, Greatest>>();
    case Op::kMinloc:
    case Op::kMaxloc:
      return find_located(query, sizeof(Bits));
    default:
      return find_logical<sizeof(Bits)>(query.op, load<FloatingTruth<Bits, One>>);
  }
}

template <class T, uint64_t One>
Reduction find_complex(const Query& query) {
  switch (query.op) {
    case Op::kSum:
      return folding<Floating<Native<T>, Add>, 2 * sizeof(T)>();
    case Op::kProd:
      return folding<ComplexProduct<T>>();
    case Op::kMean:
      return find_mean<Native<T>, 2>(query);
    default:
      return find_logical<2 * sizeof(T)>(query.op, load<ComplexTruth<Unsigned<sizeof(T)>, One>>);
  }
}

}  // namespace

Reduction find(const Query& query) {
  constexpr uint64_t kFloatOne = 0x3f800000, kDoubleOne = 0x3ff0000000000000;
  switch (query.type) {
    case Type::kBool:
      return find_bool(query);
    case Type::kInt8:
      return find_integer<int8_t>(query);
    case Type::kInt16:
      return find_integer<int16_t>(query);
    case Type::kInt32:
      return find_integer<int32_t>(query);
    case Type::kInt64:
      return find_integer<int64_t>(query);
    case Type::kUint8:
      return find_integer<uint8_t>(query);
    case Type::kUint16:
      return find_integer<uint16_t>(query);
    case Type::kUint32:
      return find_integer<uint32_t>(query);
    case Type::kUint64:
      return find_integer<uint64_t>(query);
    case Type::kFloat16:
      return find_floating<Float16, 0x7c00, 0x3c00>(query);
    case Type::kBfloat16:
      return find_floating<Bfloat16, 0x7f80, 0x3f80>(query);
    case Type::kFloat32:
      return find_floating<Native<float>, 0x7f800000, kFloatOne>(query);
    case Type::kFloat64:
      return find_floating<Native<double>, 0x7ff0000000000000, kDoubleOne>(query);
    case Type::kComplex64:
      return find_complex<float, kFloatOne>(query);
    case Type::kComplex128:
      return find_complex<double, kDoubleOne>(query);
    default:
      return kUnsuitable;
  }
}

template <bool Streaming>
static void copy(void* target, const void* source, size_t bytes) {
  if (bytes < kLongRun) {
    if (bytes > 0) __builtin_memcpy(target, source, bytes);
    return;
  }
  char* const to = static_cast<char*>(target);
  const char* const from = static_cast<const char*>(source);
  size_t at = -reinterpret_cast<uintptr_t>(to) % kWide;
  __builtin_memcpy(to, from, at);
  for (; at + kWide <= bytes; at += kWide) {
    write_block({to, Streaming}, at, read<Vector<uint8_t, kWide>>(from + at));
  }
  __builtin_memcpy(to + at, from + at, bytes - at);
  if (Streaming) fence_streaming();
}

void copy_streaming(void* to, const void* from, size_t bytes) { copy<true>(to, from, bytes); }
void copy_cached(void* to, const void* from, size_t bytes) { copy<false>(to, from, bytes); }

}  // namespace tercet::kernels::TERCET_ISA
