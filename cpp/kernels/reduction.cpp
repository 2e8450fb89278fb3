// Turns names into kernels, and asks the processor what it can run.
#include "kernels/reduction.hpp"

#include <iterator>
#include <stdexcept>

#include "kernels/catalog.hpp"

#if defined(TERCET_HAS_AVX2)
#include <cpuid.h>
#endif

namespace tercet {
namespace {

using namespace kernels;

// In the order of Type and of Op.
constexpr std::string_view kTypeNames[] = {
    "bool",    "int8",       "int16",     "int32",      "int64",       "uint8",
    "uint16",  "uint32",     "uint64",    "float16",    "bfloat16",    "float32",
    "float64", "longdouble", "complex64", "complex128", "clongdouble", "number"};
constexpr std::string_view kOpNames[] = {"sum",  "prod", "min", "max",  "mean",   "land",  "lor",
                                         "lxor", "band", "bor", "bxor", "minloc", "maxloc"};
static_assert(std::size(kTypeNames) == size_t(Type::kNumber) + 1);
static_assert(std::size(kOpNames) == size_t(Op::kMaxloc) + 1);

struct InstructionSet {
  std::string_view name;
  Finder* find;
  Copier *copy_streaming, *copy_cached;
};

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets;
#if defined(TERCET_HAS_AVX2)
  // The builtin also checks that the system saves the registers. Not every compiler's knows F16C.
  __builtin_cpu_init();
  unsigned eax, ebx, ecx, edx;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (f16c && __builtin_cpu_supports("avx2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      sets.push_back({"avx512", avx512::find, avx512::copy_streaming, avx512::copy_cached});
    }
    sets.push_back({"avx2", avx2::find, avx2::copy_streaming, avx2::copy_cached});
  }
#elif defined(TERCET_HAS_NEON)
  sets.push_back({"neon", neon::find, neon::copy_streaming, neon::copy_cached});  // All have it.
#endif
  sets.push_back({"portable", portable::find, portable::copy_streaming, portable::copy_cached});
  return sets;
}

const std::vector<InstructionSet>& available() {
  // Never destroyed: another thread may still be in a collective while the process exits.
  static const auto* const sets = new std::vector<InstructionSet>(detect());
  return *sets;
}

std::string quoted(std::string_view name) { return '"' + std::string(name) + '"'; }

const InstructionSet& choose(std::string_view name) {
  for (const InstructionSet& set : available()) {
    if (name.empty() || set.name == name) return set;
  }
  std::string message = "this processor has no instruction set " + quoted(name) + "; it has";
  for (const InstructionSet& set : available()) message += " " + quoted(set.name);
  throw std::invalid_argument(message);
}

template <class Enum, size_t N>
Enum parse(const std::string_view (&names)[N], std::string_view name, const char* what) {
  for (size_t i = 0; i < N; ++i) {
    if (names[i] == name) return static_cast<Enum>(i);
  }
  std::string message = "unknown " + std::string(what) + " " + quoted(name) + "; choose from";
  for (size_t i = 0; i < N; ++i) message.append(i ? ", " : " ").append(names[i]);
  throw std::invalid_argument(message);
}

}  // namespace

Reduction find_reduction(const ReductionRequest& request) {
  const Query query{parse<Type>(kTypeNames, request.type, "type"),
                    parse<Op>(kOpNames, request.op, "op"), request.weighted, request.single_fold};
  Finder* find = choose(request.instruction_set).find;
  if (query.type == Type::kNumber) find = find_number;
  if (query.type == Type::kLongDouble || query.type == Type::kComplexLongDouble) {
    find = find_long_double;
  }
  const Reduction reduction = find(query);
  if (!reduction.fold) {
    throw std::invalid_argument("op " + quoted(request.op) + " does not suit " +
                                std::string(request.type));
  }
  return reduction;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const InstructionSet& set : available()) names.emplace_back(set.name);
  return names;
}

void copy_cached(void* target, const void* source, size_t bytes) {
  available().front().copy_cached(target, source, bytes);
}

void copy_streaming(void* target, const void* source, size_t bytes) {
  available().front().copy_streaming(target, source, bytes);
}

}  // namespace tercet
