// Reductions of Python numbers, whose kinds may differ between ranks.
#include "kernels/number.hpp"

#include <algorithm>
#include <functional>

#include "kernels/catalog.hpp"
#include "kernels/scalar.hpp"

namespace tercet::kernels {
namespace {

using scalar::canonical;
__extension__ using Int128 = __int128;

bool is_integer(const Number& x) { return x.kind <= Number::kInt; }
bool is_exact(const Number& x) { return is_integer(x) && !x.overflows; }

// The value of an integer sum, with its carries.
Int128 carried(const Number& x) { return (Int128{x.extra} << 64) + x.integer; }

// Zero, of the wider kind which overflows if either does.
Number promoted(const Number& a, const Number& b, Number::Kind least = Number::kBool) {
  Number result{};
  result.kind = std::max({a.kind, b.kind, least});
  result.overflows = a.overflows || b.overflows;
  return result;
}

// While a result is exact, `real` is taken from it, so that it is rounded only once.
Number sum(const Number& a, const Number& b) {
  Number result = promoted(a, b, Number::kInt);
  result.real = canonical(a.real + b.real);
  result.imag = canonical(a.imag + b.imag);
  if (is_integer(result)) {
    const Int128 total = carried(a) + carried(b);
    result.integer = static_cast<int64_t>(total);
    result.extra = static_cast<int32_t>((total - result.integer) >> 64);
    if (is_exact(result)) result.real = result.extra ? double(total) : double(result.integer);
  }
  return result;
}

Number product(const Number& a, const Number& b) {
  Number result = promoted(a, b, Number::kInt);
  if (result.kind == Number::kComplex) {
    result.real = canonical(a.real * b.real - a.imag * b.imag);
    result.imag = canonical(a.real * b.imag + a.imag * b.real);
    return result;
  }
  result.real = canonical(a.real * b.real);
  if (is_integer(result)) {
    result.overflows |= __builtin_mul_overflow(a.integer, b.integer, &result.integer);
    // A product that has overflowed may have wrapped to 0, and is no zero.
    if ((is_exact(a) && !a.integer) || (is_exact(b) && !b.integer)) result.overflows = false;
    if (is_exact(result)) result.real = double(result.integer);
  }
  return result;
}

template <bool Least>
Number extreme(const Number& a, const Number& b) {
  Number result = promoted(a, b);
  result.real = scalar::extreme<Least>(a.real, b.real);
  if (is_integer(result)) result.integer = (a.integer < b.integer) == Least ? a.integer : b.integer;
  return result;
}

template <bool Least>
Number locate(const Number& a, const Number& b) {
  Number result = promoted(a, b);
  const bool first = is_integer(result) && a.integer != b.integer
                         ? (a.integer < b.integer) == Least
                         : scalar::wins<Least>(a.real, a.extra, b.real, b.extra);
  const Number& winner = first ? a : b;
  if (is_integer(result)) result.integer = winner.integer;
  result.real = canonical(winner.real);
  result.extra = winner.extra;
  return result;
}

template <class Combine>
Number bitwise(const Number& a, const Number& b) {
  Number result = promoted(a, b);
  result.integer = Combine{}(a.integer, b.integer);
  result.real = double(result.integer);
  return result;
}

Number truth(const Number& x, const Scaling&) {
  const bool value = x.integer != 0 || x.real != 0 || x.imag != 0;
  return {value, double(value), 0, 0, Number::kBool, x.overflows, 0};
}

// A bool counts as an integer in a sum, even where there is nothing to add it to.
Number counted(const Number& x, const Scaling&) {
  Number result = x;
  if (x.kind == Number::kBool) result.kind = Number::kInt;
  return result;
}

Number ranked(const Number& x, const Scaling& scaling) {
  Number result = x;
  result.extra = static_cast<int32_t>(scaling.rank);
  return result;
}

Number weighted(const Number& x, const Scaling& scaling) {
  Number result = promoted(x, x, Number::kFloat);
  if (scaling.weight == 0) return result;
  result.real = canonical(x.real * scaling.weight);
  if (x.kind == Number::kComplex) result.imag = canonical(x.imag * scaling.weight);
  return result;
}

Number divided(const Number& x, const Scaling& scaling) {
  Number result = promoted(x, x, Number::kFloat);
  result.real = canonical((is_exact(x) ? double(carried(x)) : x.real) / scaling.divisor);
  if (x.kind == Number::kComplex) result.imag = canonical(x.imag / scaling.divisor);
  return result;
}

template <Number (*Stage)(const Number&, const Scaling&)>
void load(void* working, const void* input, size_t count, const Scaling& scaling) {
  for (size_t i = 0; i < count; ++i) {
    scalar::put(working, i, Stage(scalar::get<Number>(input, i), scaling));
  }
}

void store_mean(void* output, int64_t*, const void* working, size_t count, const Scaling& scaling) {
  load<divided>(output, working, count, scaling);
}

template <Number (*Combine)(const Number&, const Number&)>
Reduction folding(Load load = nullptr, Store store = nullptr) {
  const Fold fold = scalar::fold<Number, Combine>;
  return {fold, fold, load, store, sizeof(Number), sizeof(Number)};
}

}  // namespace

Reduction find_number(const Query& query) {
  switch (query.op) {
    case Op::kSum:
      return folding<sum>(load<counted>);
    case Op::kProd:
      return folding<product>();
    case Op::kMin:
      return folding<extreme<true>>();
    case Op::kMax:
      return folding<extreme<false>>();
    case Op::kMean:
      return folding<sum>(query.weighted ? load<weighted> : Load{}, store_mean);
    case Op::kLand:
      return folding<bitwise<std::bit_and<>>>(load<truth>);
    case Op::kLor:
      return folding<bitwise<std::bit_or<>>>(load<truth>);
    case Op::kLxor:
      return folding<bitwise<std::bit_xor<>>>(load<truth>);
    case Op::kBand:
      return folding<bitwise<std::bit_and<>>>();
    case Op::kBor:
      return folding<bitwise<std::bit_or<>>>();
    case Op::kBxor:
      return folding<bitwise<std::bit_xor<>>>();
    case Op::kMinloc:
      return folding<locate<true>>(load<ranked>);
    case Op::kMaxloc:
      return folding<locate<false>>(load<ranked>);
  }
  return {};
}

}  // namespace tercet::kernels
