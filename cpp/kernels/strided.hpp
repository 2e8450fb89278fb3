// Arrays in any layout, read and written as if they were one flat run of native bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace tercet {

// The parts of an item that has gaps, such as an MPI struct. Offsets are in bytes.
struct Runs {
  std::vector<int64_t> starts;
  std::vector<size_t> ends;  // Of each run, once the gaps are closed.
};

struct Strided {
  std::byte* data;
  std::vector<int64_t> shape;    // Empty for a 0-d array.
  std::vector<int64_t> strides;  // In bytes; may be zero, negative or unaligned.
  size_t item_size;
  size_t swap_unit;  // Reverse each run of this many bytes; 0 for native byte order.
  std::shared_ptr<const Runs> runs = {};  // Null if an item is one run.
};

// The elements of several arrays, each in C order, one array after another.
// Offsets and lengths are in bytes. They may cut an element, but not a swap unit.
class FlatView {
 public:
  void append(Strided array);
  size_t size() const;
  void clear() { arrays_.clear(), ends_.clear(); }

  // The address of the range if it lies in memory just so, at a multiple of `alignment`; or null.
  std::byte* direct(size_t offset, size_t bytes, size_t alignment) const;
  void read(size_t offset, size_t bytes, std::byte* target) const;
  void write(size_t offset, size_t bytes, const std::byte* source) const;

 private:
  std::vector<Strided> arrays_;
  std::vector<size_t> ends_;
};

}  // namespace tercet
