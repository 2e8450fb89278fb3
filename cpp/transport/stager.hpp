// Copies data into a staging ring, through the cache or past it, whichever is quicker just now.
//
// Cores that share a last-level cache pass lines quickly. Between cores that do not, as on two dies
// of one processor, a trip through memory can be six times as fast. Which case holds changes as
// threads and virtual processors move, so now and then a copy tries both ways on its first bytes.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/reduction.hpp"
#include "transport/system.hpp"

namespace tercet {

class Stager {
 public:
  void copy(std::byte* target, const std::byte* source, size_t bytes) {
    if (bytes < kLeastBytes) return void(std::memcpy(target, source, bytes));
    untried_bytes_ += bytes;
    while (bytes >= kLeastBytes && is_trial_due()) {
      size_t tried = std::min(kTrialBytes, bytes / 256 * 256);
      try_both(target, source, tried / 2);
      target += tried, source += tried, bytes -= tried;
    }
    streams() ? copy_streaming(target, source, bytes) : void(std::memcpy(target, source, bytes));
  }
  bool streams() const { return gain_ > kMargin; }
  // Whether the reader is known to share a cache. It must be given a copy now and then to stay so.
  bool is_near() const { return !streams() && os::ticks() - tried_at_ < 1 << 23; }

 private:
  static constexpr size_t kLeastBytes = 4 << 10, kTrialBytes = 8 << 10;
  // Streaming also costs the reader, who must go to memory, so it has to win. Both times
  // include a fence's, which brings their ratio nearer to 1: it is about 1.4 between two dies.
  static constexpr double kMargin = 1.15;
  // An interrupt can spoil a trial. With this cap, one alone changes nothing.
  static constexpr double kMostGain = 2;

  // Trials lie so far apart, in bytes and in time, that they cost a few percent at most. They are
  // rarer while streaming, where they cost more and a stale choice costs less.
  bool is_trial_due() const {
    if (in_doubt_) return true;
    uint64_t scale = streams() ? 8 : 1;
    return untried_bytes_ >= scale * (32 << 10) && os::ticks() - tried_at_ >= scale << 18;
  }

  void try_both(std::byte* target, const std::byte* source, size_t each) {
    uint64_t start = os::settled_ticks();
    std::memcpy(target, source, each);
    uint64_t middle = os::settled_ticks();
    copy_streaming(target + each, source + each, each);
    tried_at_ = os::settled_ticks();
    untried_bytes_ = 0;
    double gain =
        std::min(static_cast<double>(middle - start) / (tried_at_ - middle + 1), kMostGain);
    gain_ += (gain - gain_) / 4;
    in_doubt_ = streams() != (gain > kMargin);
  }

  double gain_ = 0.5;  // How much faster streaming has lately been.
  bool in_doubt_ = false;
  uint64_t untried_bytes_ = 0, tried_at_ = 0;
};

}  // namespace tercet
