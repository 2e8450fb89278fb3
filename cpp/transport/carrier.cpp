#include "transport/carrier.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <new>

namespace tercet {
namespace {

constexpr int kSmallestClass = 8, kClasses = 21;
constexpr size_t kKeptOfEach = 8;

struct Pool {
  std::mutex mutex;
  Frame* free[kClasses][kKeptOfEach];
  size_t count[kClasses];
};
constinit Pool pool{};

}  // namespace

FramePtr new_frame(size_t payload_bytes) {
  int size_class = std::max<int>(kSmallestClass, std::bit_width(sizeof(Frame) + payload_bytes - 1));
  if (size_class >= kClasses) throw std::bad_alloc();
  {
    std::lock_guard guard(pool.mutex);
    if (size_t& count = pool.count[size_class])
      return {pool.free[size_class][--count], {size_class}};
  }
  void* memory = std::aligned_alloc(alignof(Frame), size_t{1} << size_class);
  if (!memory) throw std::bad_alloc();
  return {new (memory) Frame, {size_class}};
}

void Recycle::operator()(Frame* frame) const {
  std::lock_guard guard(pool.mutex);
  size_t& count = pool.count[size_class];
  count < kKeptOfEach ? void(pool.free[size_class][count++] = frame) : std::free(frame);
}

}  // namespace tercet
