#include "transport/heap.hpp"

#include <bit>
#include <new>

#include "transport/system.hpp"

namespace tercet {
namespace {

using os::kHugePage;
using os::round_up;

size_t whole_pages(size_t bytes) { return round_up(std::max<size_t>(bytes, 1), os::page_size()); }

}  // namespace

Heap::Heap(const Segment& segment, int rank)
    : segment_(segment), file_offset_(segment.heap_offset(rank)), peers_(segment.ranks()) {}

Heap::~Heap() {
  if (base_) os::unmap(base_, span_);
  for (Mapping& peer : peers_) {
    if (peer.base) os::unmap(peer.base, peer.bytes);
  }
}

// One range for all arrays, so that asking whether an address is shared takes one comparison.
void Heap::reserve_addresses() {
  size_t span = std::min<size_t>(std::bit_ceil(2 * os::total_memory()), Segment::kHeapSpan);
  for (; span >= kHugePage; span /= 2) {
    if (std::byte* base = os::map(segment_.fd(), file_offset_, span)) {
      base_ = base;
      span_ = span;
      gaps_[0] = span;
      return;
    }
  }
  throw std::bad_alloc();
}

std::byte* Heap::allocate(size_t bytes) {
  bool large = bytes >= kHugePage;
  bytes = whole_pages(bytes);
  std::lock_guard guard(mutex_);
  if (!base_) reserve_addresses();
  for (auto [first, end] : gaps_) {
    size_t start = large ? round_up(first, kHugePage) : first;
    if (start + bytes > end) continue;
    try {
      os::commit(segment_.fd(), file_offset_ + start, bytes);
    } catch (...) {
      os::discard(segment_.fd(), file_offset_ + start, bytes);
      throw;
    }
    gaps_.erase(first);
    if (first < start) gaps_[first] = start;
    if (start + bytes < end) gaps_[start + bytes] = end;
    os::prepare(base_ + start, bytes);
    return base_ + start;
  }
  throw std::bad_alloc();
}

void Heap::free(std::byte* address, size_t bytes) {
  size_t start = offset_of(address), end = start + whole_pages(bytes);
  os::discard(segment_.fd(), file_offset_ + start, end - start);
  std::lock_guard guard(mutex_);
  if (auto after = gaps_.extract(end)) end = after.mapped();
  auto next = gaps_.lower_bound(start);
  if (next != gaps_.begin() && std::prev(next)->second == start) start = std::prev(next)->first;
  gaps_[start] = end;
}

std::byte* Heap::of_peer(int peer, size_t bytes) {
  Mapping& mapping = peers_[peer];
  if (bytes > mapping.bytes) {
    if (mapping.base) os::unmap(mapping.base, mapping.bytes);
    mapping = {};
    bytes = std::bit_ceil(std::max(bytes, 32 * kHugePage));
    std::byte* base = os::map(segment_.fd(), segment_.heap_offset(peer), bytes);
    if (!base) throw std::bad_alloc();
    mapping = {base, bytes};
  }
  return mapping.base;
}

}  // namespace tercet
