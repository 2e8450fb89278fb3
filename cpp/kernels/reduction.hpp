// Reduction kernels, picked at run time for this processor.
//
// A reduction has three stages. `load` turns the caller's elements into *working* elements, `fold`
// combines working elements (these are also what travels between ranks), and `store` turns the
// final working elements into results. Most reductions need only `fold`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tercet {

// What `load` and `store` need to know about one call on one rank.
struct Scaling {
  double weight = 1;   // A weighted mean loads weight * x; a weight of 0 loads zeros, even for NaN.
  double divisor = 1;  // A mean stores sum / divisor.
  int64_t rank = 0;    // minloc and maxloc load (x, rank).
};

// target[i] = ((sources[0][i] op sources[1][i]) op sources[2][i]) ..., for two or more sources.
// `target` may be exactly one of the sources. Pointers are aligned to their element, no further.
// Swapping the two operands of any one `op` changes no bit of the result.
using Fold = void (*)(void* target, const void* const* sources, size_t source_count, size_t count);

// Where a fold writes, and whether past the cache.
struct Target {
  void* address = nullptr;
  bool streaming = false;
};

// A Fold that also writes its result to a second range. That too may be exactly a source.
using FoldTwice = void (*)(Target first, Target second, const void* const* sources,
                           size_t source_count, size_t count);

using Load = void (*)(void* working, const void* input, size_t count, const Scaling&);

// `ranks` receives the winners of minloc and maxloc, and is null for the other operations.
using Store = void (*)(void* output, int64_t* ranks, const void* working, size_t count,
                       const Scaling&);

struct Reduction {
  Fold fold = nullptr;
  Fold fold_streaming = nullptr;   // The same bits, written past the cache where that is possible.
  Load load = nullptr;             // Null where the input is already in working form.
  Store store = nullptr;           // Null where the working form is the result.
  size_t item_size = 1;            // Bytes in an element of the input, and of the output.
  size_t working_size = 1;         // Bytes in a working element: a power of two, at most 32.
  FoldTwice fold_twice = nullptr;  // Null where the fold is not vectorised.
};

struct ReductionRequest {
  std::string_view type, op;  // reduction.cpp lists their names.
  bool weighted = false;      // For "mean": `load` applies Scaling::weight.
  // True if each result comes from a single call of `fold`. float16 and bfloat16 sums and products
  // may then stay narrow, and round in `fold`. Otherwise their working form is float32.
  bool single_fold = false;
  std::string_view instruction_set = {};  // Empty for the best that this processor has.
};

// Throws std::invalid_argument, naming both, if the operation does not suit the type.
Reduction find_reduction(const ReductionRequest&);

// The instruction sets that this processor can run, best first. The last is "portable".
std::vector<std::string> instruction_sets();

// memcpy for ranges that do not overlap, written past the cache where that is possible.
void copy_streaming(void* target, const void* source, size_t bytes);
// memcpy by aligned vector stores, for where the C library's string instructions are slow.
void copy_cached(void* target, const void* source, size_t bytes);
// If the target lies less than a line ahead within its page, some of AMD's processors run those up
// to four times more slowly.
inline bool is_awkward_copy(const void* target, auto source, size_t bytes) {
  size_t ahead = (reinterpret_cast<uintptr_t>(target) - reinterpret_cast<uintptr_t>(source)) % 4096;
  return bytes >= 2048 && ahead > 0 && ahead < 64;
}

}  // namespace tercet
