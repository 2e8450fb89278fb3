// The load and store of minloc and maxloc.
//
// `load` packs a value and its rank into a key such that the least key wins, whatever the type and
// the operation. The major part orders the values, with every NaN first and -0 equal to +0. The
// minor part is the rank, and below it one bit that lets `store` give -0 its sign back.
#include "kernels/catalog.hpp"
#include "kernels/scalar.hpp"

namespace tercet::kernels {
namespace {

enum class Kind { kBool, kUnsigned, kSigned, kFloating };

// Bits is the unsigned type of the value's size. Infinity is that value's bits, in a float.
template <class Bits, Kind K, Bits Infinity, bool Least>
struct Keys {
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(Bits) - 1);
  static constexpr Bits kReverse = Least ? 0 : Bits(-1);

  static Bits major_of(Bits value) {
    if constexpr (K == Kind::kBool) value = value != 0;
    if constexpr (K == Kind::kSigned) value ^= kSign;
    if constexpr (K == Kind::kFloating) {
      const Bits size = value & ~kSign;
      const Bits ordered = value & kSign ? kSign - size : kSign + size;
      return size > Infinity ? 0 : ordered ^ kReverse;
    }
    return value ^ kReverse;
  }

  static Bits value_of(Bits major, bool negative) {
    const Bits ordered = major ^ kReverse;
    if constexpr (K == Kind::kFloating) {
      const Bits value = negative ? kSign | (kSign - ordered) : ordered - kSign;
      return major == 0 ? Infinity | Infinity >> 1 : value;
    }
    return K == Kind::kSigned ? ordered ^ kSign : ordered;
  }

  static void load(void* working, const void* input, size_t count, const Scaling& scaling) {
    const uint64_t rank = scaling.rank;
    for (size_t i = 0; i < count; ++i) {
      const Bits value = scalar::get<Bits>(input, i);
      const uint64_t major = major_of(value);
      const uint64_t minor = rank << 1 | (K == Kind::kFloating && (value & kSign));
      if constexpr (sizeof(Bits) <= 4) {
        scalar::put(working, i, major << 32 | minor);
      } else {
        scalar::put(working, 2 * i, major);
        scalar::put(working, 2 * i + 1, minor);
      }
    }
  }

  static void store(void* output, int64_t* ranks, const void* working, size_t count,
                    const Scaling&) {
    for (size_t i = 0; i < count; ++i) {
      uint64_t major, minor;
      if constexpr (sizeof(Bits) <= 4) {
        const auto key = scalar::get<uint64_t>(working, i);
        major = key >> 32;
        minor = key & 0xffffffff;
      } else {
        major = scalar::get<uint64_t>(working, 2 * i);
        minor = scalar::get<uint64_t>(working, 2 * i + 1);
      }
      scalar::put(output, i, value_of(static_cast<Bits>(major), minor & 1));
      ranks[i] = static_cast<int64_t>(minor >> 1);
    }
  }
};

template <class Bits, Kind K, Bits Infinity = 0>
void add(Op op, Reduction& reduction) {
  using Min = Keys<Bits, K, Infinity, true>;
  using Max = Keys<Bits, K, Infinity, false>;
  reduction.load = op == Op::kMinloc ? Min::load : Max::load;
  reduction.store = op == Op::kMinloc ? Min::store : Max::store;
}

}  // namespace

void add_located_stages(const Query& query, Reduction& reduction) {
  switch (query.type) {
    case Type::kBool:
      return add<uint8_t, Kind::kBool>(query.op, reduction);
    case Type::kInt8:
      return add<uint8_t, Kind::kSigned>(query.op, reduction);
    case Type::kInt16:
      return add<uint16_t, Kind::kSigned>(query.op, reduction);
    case Type::kInt32:
      return add<uint32_t, Kind::kSigned>(query.op, reduction);
    case Type::kInt64:
      return add<uint64_t, Kind::kSigned>(query.op, reduction);
    case Type::kUint8:
      return add<uint8_t, Kind::kUnsigned>(query.op, reduction);
    case Type::kUint16:
      return add<uint16_t, Kind::kUnsigned>(query.op, reduction);
    case Type::kUint32:
      return add<uint32_t, Kind::kUnsigned>(query.op, reduction);
    case Type::kUint64:
      return add<uint64_t, Kind::kUnsigned>(query.op, reduction);
    case Type::kFloat16:
      return add<uint16_t, Kind::kFloating, 0x7c00>(query.op, reduction);
    case Type::kBfloat16:
      return add<uint16_t, Kind::kFloating, 0x7f80>(query.op, reduction);
    case Type::kFloat32:
      return add<uint32_t, Kind::kFloating, 0x7f800000>(query.op, reduction);
    case Type::kFloat64:
      return add<uint64_t, Kind::kFloating, 0x7ff0000000000000>(query.op, reduction);
    default:
      reduction = {};
  }
}

}  // namespace tercet::kernels
