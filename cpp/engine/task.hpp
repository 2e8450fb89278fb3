// Something that a thread can wait for.
#pragma once

#include <optional>

#include "engine/engine.hpp"

namespace tercet {

class Task {
 public:
  enum class Status { kBlocked, kMoved, kComplete };
  struct Obstacle {
    int rank = -1;  // In the segment.
    Doorbell::Reason reason = Doorbell::kData;
    bool operator==(const Obstacle&) const = default;
  };

  // Goes on for a bounded time, and never waits. It is `insistent` once it has waited a while.
  virtual Status advance(bool insistent) = 0;
  // The same after a long wait, when it also looks for a reason why the wait would never end.
  virtual Status examine() = 0;
  // What the last advance stopped for.
  virtual Obstacle obstacle() const = 0;
  // Whether the ranks that it needs have arrived, so that a wait is part of moving the data.
  virtual bool is_under_way() const = 0;

 protected:
  ~Task() = default;
};

}  // namespace tercet
