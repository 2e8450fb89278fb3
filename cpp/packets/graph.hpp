// A dependency graph of sends, receives and delays that is given in full.
//
// An operation starts when all its dependencies are met. A delay ends after its length, a send when
// its last byte has left, and a receive when it has started and its message's last byte is in.
#pragma once

#include "workload.hpp"

namespace tercet::packets {

enum class Kind : uint8_t { kSend, kReceive, kDelay };

struct Operation {
  Kind kind;
  uint32_t rank, peer;
  uint32_t match;  // The receive that takes a send's message.
  int64_t amount;  // A send's bytes, or a delay's ticks.
};

struct Dependency {
  uint32_t before, after;
  bool on_start;  // `after` waits only for `before` to start, and not to end.
};

class Graph final : public Workload {
 public:
  Graph(std::vector<Operation> operations, const std::vector<Dependency>& dependencies);
  void begin(Messages& released) override;
  void arrived(const Message& message, Tick time, Messages& released) override;
  void sent(const Message& message, Tick time, Messages& released) override;
  bool waits_for_sends() const override { return true; }
  Tick finish() const override;
  Tick end_of(size_t operation) const { return moments_[2 * operation + 1].time; }

 private:
  // Operation i has two moments: 2i is its start, and 2i + 1 its end.
  struct Moment {
    Tick time = 0;
    uint32_t unmet = 0;
  };
  void meet(size_t moment, Tick time);
  void settle(Messages& released);

  std::vector<Operation> operations_;
  std::vector<Moment> moments_;
  std::vector<size_t> first_follower_;  // For each moment, and one more.
  std::vector<uint32_t> followers_;     // The operations that wait for it.
  std::vector<size_t> reached_;         // Moments whose followers are yet to hear of them.
};

}  // namespace tercet::packets
