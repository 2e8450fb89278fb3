// The memory behind comm.empty: a rank's own part of the segment, which its peers can reach.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "transport/segment.hpp"

namespace tercet {

class Heap {
 public:
  Heap(const Segment& segment, int rank);
  ~Heap();

  // Throws std::bad_alloc, and takes nothing, if the memory is not there.
  std::byte* allocate(size_t bytes);
  void free(std::byte* address, size_t bytes);

  bool contains(const std::byte* address) const {
    return offset_of(address) < span_.load(std::memory_order_acquire);
  }
  uint64_t offset_of(const std::byte* address) const {
    return reinterpret_cast<uintptr_t>(address) -
           reinterpret_cast<uintptr_t>(base_.load(std::memory_order_relaxed));
  }

  // The start of a peer's heap, mapped up to at least `bytes`. Growing it moves it.
  std::byte* of_peer(int peer, size_t bytes);

 private:
  struct Mapping {
    std::byte* base = nullptr;
    size_t bytes = 0;
  };
  void reserve_addresses();

  const Segment& segment_;
  const uint64_t file_offset_;
  std::mutex mutex_;
  std::atomic<std::byte*> base_ = nullptr;
  std::atomic<size_t> span_ = 0;
  std::map<size_t, size_t> gaps_;  // Start to end; no two touch.
  std::vector<Mapping> peers_;
};

}  // namespace tercet
