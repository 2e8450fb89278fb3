// `append` rewrites each array so that its item is a whole run of contiguous bytes, and its
// dimensions are as few as possible. A contiguous array is then one item with no dimensions.
#include "kernels/strided.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace tercet {
namespace {

// Bytes that a write in foreign byte order swaps at a time, on the stack.
constexpr size_t kSwapBuffer = 16384;

// The flat side of a copy. Its constness gives the direction: a const one is written to the array.
template <class Flat>
constexpr bool kWrites = std::is_const_v<Flat>;

template <class Flat>
void transfer(std::byte* array, Flat* flat, size_t bytes) {
  if constexpr (kWrites<Flat>) {
    std::memcpy(array, flat, bytes);
  } else {
    std::memcpy(flat, array, bytes);
  }
}

template <class T>
void reverse_words(std::byte* target, const std::byte* source, size_t bytes) {
  for (size_t at = 0; at < bytes; at += sizeof(T)) {
    T word;
    std::memcpy(&word, source + at, sizeof(T));
    if constexpr (sizeof(T) == 2) word = __builtin_bswap16(word);
    if constexpr (sizeof(T) == 4) word = __builtin_bswap32(word);
    if constexpr (sizeof(T) == 8) word = __builtin_bswap64(word);
    std::memcpy(target + at, &word, sizeof(T));
  }
}

// `target` may be `source`.
void reverse_units(std::byte* target, const std::byte* source, size_t bytes, size_t unit) {
  if (unit == 2) return reverse_words<uint16_t>(target, source, bytes);
  if (unit == 4) return reverse_words<uint32_t>(target, source, bytes);
  if (unit == 8) return reverse_words<uint64_t>(target, source, bytes);
  std::memmove(target, source, bytes);
  for (size_t at = 0; at < bytes; at += unit) std::reverse(target + at, target + at + unit);
}

struct Axis {
  int64_t length;
  int64_t stride;       // In the array.
  int64_t flat_stride;  // In the flat run.
};

// Size is the item's size where that is known at compile time, and otherwise 0.
template <size_t Size, class Flat>
void copy_plane(std::byte* array, Flat* flat, Axis outer, Axis inner, size_t item_size) {
  for (int64_t i = 0; i < outer.length; ++i) {
    std::byte* const array_line = array + i * outer.stride;
    Flat* const flat_line = flat + i * outer.flat_stride;
#pragma GCC unroll 4
    for (int64_t j = 0; j < inner.length; ++j) {
      transfer(array_line + j * inner.stride, flat_line + j * inner.flat_stride,
               Size ? Size : item_size);
    }
  }
}

template <class Flat>
void copy_plane(std::byte* array, Flat* flat, Axis outer, Axis inner, size_t item_size) {
  switch (item_size) {
    case 1:
      return copy_plane<1>(array, flat, outer, inner, item_size);
    case 2:
      return copy_plane<2>(array, flat, outer, inner, item_size);
    case 4:
      return copy_plane<4>(array, flat, outer, inner, item_size);
    case 8:
      return copy_plane<8>(array, flat, outer, inner, item_size);
    case 16:
      return copy_plane<16>(array, flat, outer, inner, item_size);
    default:
      return copy_plane<0>(array, flat, outer, inner, item_size);
  }
}

// For rows that lie closer together than columns do. Going along a row would use one item of each
// cache line, so go down a few rows at a time: few enough to share one set of the cache, as they
// must when a row's size is a power of two.
template <class Flat>
void copy_transposed(std::byte* array, Flat* flat, Axis rows, Axis columns, size_t item_size) {
  constexpr int64_t kRows = 8, kColumns = 128;
  for (int64_t j = 0; j < columns.length; j += kColumns) {
    const Axis across{std::min(kColumns, columns.length - j), columns.stride, columns.flat_stride};
    for (int64_t i = 0; i < rows.length; i += kRows) {
      const Axis down{std::min(kRows, rows.length - i), rows.stride, rows.flat_stride};
      std::byte* const corner = array + i * rows.stride + j * columns.stride;
      Flat* const flat_corner = flat + i * rows.flat_stride + j * columns.flat_stride;
      if (down.length > 2) {
        copy_plane(corner, flat_corner, across, down, item_size);
      } else {
        copy_plane(corner, flat_corner, down, across, item_size);
      }
    }
  }
}

// Copies every item of a box. Only the last two axes matter for speed.
template <class Flat>
void copy_box(std::byte* array, Flat* flat, const Axis* axes, size_t count, size_t item_size) {
  if (count == 1) return copy_plane(array, flat, {1, 0, 0}, axes[0], item_size);
  if (count == 2) {
    const bool transposed = std::abs(axes[0].stride) < std::abs(axes[1].stride) && item_size < 64;
    if (transposed) return copy_transposed(array, flat, axes[0], axes[1], item_size);
    return copy_plane(array, flat, axes[0], axes[1], item_size);
  }
  for (int64_t i = 0; i < axes[0].length; ++i) {
    copy_box(array + i * axes[0].stride, flat + i * axes[0].flat_stride, axes + 1, count - 1,
             item_size);
  }
}

// Copies `length` whole slabs: a slab is all that one index of `dimension` selects.
template <class Flat>
void copy_slabs(const Strided& array, size_t dimension, std::byte* base, size_t length,
                Flat* flat) {
  Axis axes[64];  // Each has two items or more, and the size fits in 64 bits.
  const size_t count = array.shape.size() - dimension;
  auto flat_stride = static_cast<int64_t>(array.item_size);
  for (size_t d = count; d-- > 0;) {
    axes[d] = {d ? array.shape[dimension + d] : static_cast<int64_t>(length),
               array.strides[dimension + d], flat_stride};
    flat_stride *= axes[d].length;
  }
  if (count > 2) {
    // Pair the last axis with the densest of the others, which in Fortran order is the first.
    Axis* const densest = std::min_element(axes, axes + count - 1, [](Axis a, Axis b) {
      return a.length > 1 && (b.length == 1 || std::abs(a.stride) < std::abs(b.stride));
    });
    std::rotate(densest, densest + 1, axes + count - 1);
  }
  copy_box(base, flat, axes, count, array.item_size);
}

size_t index_at(const std::vector<size_t>& ends, size_t offset) {
  return std::upper_bound(ends.begin(), ends.end(), offset) - ends.begin();
}

template <class Flat>
void copy_runs(const Runs& runs, std::byte* item, size_t offset, size_t bytes, Flat* flat) {
  for (size_t i = offset ? index_at(runs.ends, offset) : 0; bytes > 0; ++i) {
    const size_t piece = std::min(bytes, runs.ends[i] - offset);
    transfer(item + runs.starts[i] + (offset - (i ? runs.ends[i - 1] : 0)), flat, piece);
    offset += piece;
    flat += piece;
    bytes -= piece;
  }
}

// Copies a range of the `extent` bytes at `base`, where the indices before `dimension` are fixed.
// The range is the end of one slab, some whole slabs, and the start of another.
template <class Flat>
void copy_range(const Strided& array, size_t dimension, std::byte* base, size_t extent,
                size_t offset, size_t bytes, Flat* flat) {
  if (dimension == array.shape.size()) {
    if (array.runs) return copy_runs(*array.runs, base, offset, bytes, flat);
    return transfer(base + offset, flat, bytes);
  }
  const size_t slab = extent / array.shape[dimension];
  while (bytes > 0) {
    std::byte* const start = base + static_cast<int64_t>(offset / slab) * array.strides[dimension];
    const size_t within = offset % slab;
    size_t done;
    if (within == 0 && bytes >= slab && !array.runs) {
      done = bytes / slab * slab;
      copy_slabs(array, dimension, start, bytes / slab, flat);
    } else {
      done = std::min(bytes, slab - within);
      copy_range(array, dimension + 1, start, slab, within, done, flat);
    }
    offset += done;
    flat += done;
    bytes -= done;
  }
}

template <class Flat>
void copy_array(const Strided& array, size_t extent, size_t offset, size_t bytes, Flat* flat) {
  const size_t unit = array.swap_unit;
  if (unit == 0) return copy_range(array, 0, array.data, extent, offset, bytes, flat);
  if (offset % unit != 0 || bytes % unit != 0) {
    throw std::invalid_argument(std::to_string(bytes) + " bytes at " + std::to_string(offset) +
                                " cut a swap unit of " + std::to_string(unit));
  }
  if constexpr (kWrites<Flat>) {
    std::byte swapped[kSwapBuffer];
    const size_t step = kSwapBuffer / unit * unit;
    for (size_t at = 0; at < bytes; at += step) {
      const size_t piece = std::min(step, bytes - at);
      reverse_units(swapped, flat + at, piece, unit);
      copy_range<Flat>(array, 0, array.data, extent, offset + at, piece, swapped);
    }
  } else {
    copy_range(array, 0, array.data, extent, offset, bytes, flat);
    reverse_units(flat, flat, bytes, unit);
  }
}

template <class Flat>
void copy_view(const std::vector<Strided>& arrays, const std::vector<size_t>& ends, size_t offset,
               size_t bytes, Flat* flat) {
  const size_t size = ends.empty() ? 0 : ends.back();
  if (offset > size || bytes > size - offset) {
    throw std::out_of_range(std::to_string(bytes) + " bytes at " + std::to_string(offset) +
                            " lie outside a view of " + std::to_string(size));
  }
  for (size_t i = index_at(ends, offset); bytes > 0; ++i) {
    const size_t begin = i ? ends[i - 1] : 0;
    const size_t piece = std::min(bytes, ends[i] - offset);
    copy_array(arrays[i], ends[i] - begin, offset - begin, piece, flat);
    offset += piece;
    flat += piece;
    bytes -= piece;
  }
}

}  // namespace

void FlatView::append(Strided array) {
  auto& [data, shape, strides, item_size, swap_unit, runs] = array;
  if (swap_unit == 1) swap_unit = 0;
  if (swap_unit != 0 && (item_size % swap_unit != 0 || swap_unit > kSwapBuffer)) {
    throw std::invalid_argument("cannot swap units of " + std::to_string(swap_unit) +
                                " bytes in items of " + std::to_string(item_size));
  }
  size_t bytes = item_size;
  for (const int64_t length : shape) bytes *= length;
  if (bytes == 0) return;

  size_t kept = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    if (kept > 0 && strides[kept - 1] == shape[d] * strides[d]) {
      shape[kept - 1] *= shape[d];
    } else {
      shape[kept++] = shape[d];
    }
    strides[kept - 1] = strides[d];
  }
  if (kept > 0 && strides[kept - 1] == static_cast<int64_t>(item_size) && !runs) {
    item_size *= shape[--kept];
  }
  shape.resize(kept);
  strides.resize(kept);

  ends_.push_back(size() + bytes);
  arrays_.push_back(std::move(array));
}

size_t FlatView::size() const { return ends_.empty() ? 0 : ends_.back(); }

std::byte* FlatView::direct(size_t offset, size_t bytes, size_t alignment) const {
  const size_t i = index_at(ends_, offset);
  if (i == ends_.size() || arrays_[i].swap_unit != 0 || arrays_[i].runs) return nullptr;
  const Strided& array = arrays_[i];
  size_t within = offset - (i ? ends_[i - 1] : 0);
  std::byte* address = array.data;
  if (!array.shape.empty()) {
    auto item = static_cast<int64_t>(within / array.item_size);
    within %= array.item_size;
    for (size_t d = array.shape.size(); d-- > 0; item /= array.shape[d]) {
      address += item % array.shape[d] * array.strides[d];
    }
  }
  address += within;
  if (bytes > array.item_size - within) return nullptr;
  return alignment > 1 && reinterpret_cast<uintptr_t>(address) % alignment ? nullptr : address;
}

void FlatView::read(size_t offset, size_t bytes, std::byte* target) const {
  copy_view(arrays_, ends_, offset, bytes, target);
}

void FlatView::write(size_t offset, size_t bytes, const std::byte* source) const {
  copy_view(arrays_, ends_, offset, bytes, source);
}

}  // namespace tercet
