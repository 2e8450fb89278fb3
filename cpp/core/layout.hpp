// Where the elements of a buffer lie. Whatever a program passes becomes one of these.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/reduction.hpp"
#include "kernels/strided.hpp"

namespace tercet {

// A run of native bytes, read and written at any offset. It owns nothing.
struct Layout {
  std::byte* plain = nullptr;  // Where they are, if they lie in memory just so.
  size_t bytes = 0;
  const FlatView* view = nullptr;  // Otherwise they are those of this view, from `offset` on.
  size_t offset = 0;

  static Layout of(const FlatView& view) {
    std::byte* plain = view.direct(0, view.size(), 1);
    return {plain, view.size(), plain ? nullptr : &view};
  }
  Layout part(size_t start, size_t length) const {
    return view ? Layout{nullptr, length, view, offset + start} : Layout{plain + start, length};
  }
  // The address of a range if it is plain and aligned to a power of two; or null.
  std::byte* direct(size_t start, size_t length, size_t alignment) const {
    if (view) return view->direct(offset + start, length, alignment);
    return reinterpret_cast<uintptr_t>(plain + start) & (alignment - 1) ? nullptr : plain + start;
  }
  void read(size_t start, size_t length, std::byte* target) const {
    view ? view->read(offset + start, length, target) : copy(target, plain + start, length);
  }
  void write(size_t start, size_t length, const std::byte* source) const {
    view ? view->write(offset + start, length, source) : copy(plain + start, source, length);
  }

  static void copy(std::byte* target, const std::byte* source, size_t length) {
    if (is_awkward_copy(target, source, length)) return copy_cached(target, source, length);
    if (length && target != source) std::memcpy(target, source, length);
  }
};

}  // namespace tercet
