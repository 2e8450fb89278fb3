// Reductions of long double and its complex form, which no vector unit handles.
#include <array>

#include "kernels/catalog.hpp"
#include "kernels/scalar.hpp"

namespace tercet::kernels {
namespace {

using Real = long double;
using scalar::get;

// One part for a real number, two for a complex one.
template <size_t Parts>
using Value = std::array<Real, Parts>;

// x87 uses 10 of its 16 bytes. The rest are zeroed, so that equal results have equal bytes.
void put_real(void* array, size_t index, Real value) {
  constexpr size_t kUsed = std::numeric_limits<Real>::digits == 64 ? 10 : sizeof(Real);
  char* const address = static_cast<char*>(array) + index * sizeof(Real);
  value = scalar::canonical(value);
  std::memcpy(address, &value, kUsed);
  std::memset(address + kUsed, 0, sizeof(Real) - kUsed);
}

template <size_t Parts>
void put_value(void* array, size_t index, const Value<Parts>& value) {
  for (size_t p = 0; p < Parts; ++p) put_real(array, index * Parts + p, value[p]);
}

template <size_t Parts>
Value<Parts> sum(const Value<Parts>& a, const Value<Parts>& b) {
  Value<Parts> total;
  for (size_t p = 0; p < Parts; ++p) total[p] = a[p] + b[p];
  return total;
}

template <size_t Parts>
Value<Parts> product(const Value<Parts>& a, const Value<Parts>& b) {
  if constexpr (Parts == 1) {
    return {a[0] * b[0]};
  } else {
    return {a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]};
  }
}

template <bool Least>
Value<1> extreme(const Value<1>& a, const Value<1>& b) {
  return {scalar::extreme<Least>(a[0], b[0])};
}

template <size_t Parts, Op O>
Value<Parts> logical(const Value<Parts>& a, const Value<Parts>& b) {
  const bool x = a[0] != 0, y = b[0] != 0;
  return {Real(O == Op::kLand ? x && y : O == Op::kLor ? x || y : x != y)};
}

template <size_t Parts>
void load_truth(void* working, const void* input, size_t count, const Scaling&) {
  for (size_t i = 0; i < count; ++i) {
    put_value<Parts>(working, i, {Real(get<Value<Parts>>(input, i) != Value<Parts>{})});
  }
}

template <size_t Parts>
void load_weighted(void* working, const void* input, size_t count, const Scaling& scaling) {
  for (size_t i = 0; i < count * Parts; ++i) {
    put_real(working, i, scaling.weight == 0 ? 0 : get<Real>(input, i) * scaling.weight);
  }
}

template <size_t Parts>
void store_mean(void* output, int64_t*, const void* working, size_t count, const Scaling& scaling) {
  for (size_t i = 0; i < count * Parts; ++i) {
    put_real(output, i, get<Real>(working, i) / scaling.divisor);
  }
}

// minloc and maxloc work on two parts: the value and the rank.
template <bool Least>
Value<2> locate(const Value<2>& a, const Value<2>& b) {
  return scalar::wins<Least>(a[0], int64_t(a[1]), b[0], int64_t(b[1])) ? a : b;
}

void load_located(void* working, const void* input, size_t count, const Scaling& scaling) {
  for (size_t i = 0; i < count; ++i) {
    put_value<2>(working, i, {get<Real>(input, i), Real(scaling.rank)});
  }
}

void store_located(void* output, int64_t* ranks, const void* working, size_t count,
                   const Scaling&) {
  for (size_t i = 0; i < count; ++i) {
    const auto [value, rank] = get<Value<2>>(working, i);
    put_real(output, i, value);
    ranks[i] = int64_t(rank);
  }
}

template <size_t Parts, Value<Parts> (*Combine)(const Value<Parts>&, const Value<Parts>&)>
Reduction folding(Load load = nullptr, Store store = nullptr,
                  size_t item_size = sizeof(Value<Parts>)) {
  const Fold fold = scalar::fold<Value<Parts>, Combine, put_value<Parts>>;
  return {fold, fold, load, store, item_size, sizeof(Value<Parts>)};
}

template <size_t Parts>
Reduction find_unordered(const Query& query) {
  switch (query.op) {
    case Op::kSum:
      return folding<Parts, sum<Parts>>();
    case Op::kProd:
      return folding<Parts, product<Parts>>();
    case Op::kMean:
      return folding<Parts, sum<Parts>>(query.weighted ? load_weighted<Parts> : Load{},
                                        store_mean<Parts>);
    case Op::kLand:
      return folding<Parts, logical<Parts, Op::kLand>>(load_truth<Parts>);
    case Op::kLor:
      return folding<Parts, logical<Parts, Op::kLor>>(load_truth<Parts>);
    case Op::kLxor:
      return folding<Parts, logical<Parts, Op::kLxor>>(load_truth<Parts>);
    default:
      return {};
  }
}

}  // namespace

Reduction find_long_double(const Query& query) {
  if (query.type == Type::kComplexLongDouble) return find_unordered<2>(query);
  switch (query.op) {
    case Op::kMin:
      return folding<1, extreme<true>>();
    case Op::kMax:
      return folding<1, extreme<false>>();
    case Op::kMinloc:
      return folding<2, locate<true>>(load_located, store_located, sizeof(Real));
    case Op::kMaxloc:
      return folding<2, locate<false>>(load_located, store_located, sizeof(Real));
    default:
      return find_unordered<1>(query);
  }
}

}  // namespace tercet::kernels
