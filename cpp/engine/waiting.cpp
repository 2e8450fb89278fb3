#include "engine/waiting.hpp"

#include "engine/diagnosis.hpp"

namespace tercet {
namespace {

using Status = Operation::Status;

// A peer that is running answers within these polls; letting go of the interpreter costs more.
constexpr int kPollsHoldingOn = 64;
constexpr int kPollsBetweenClocks = 16;
constexpr double kSpinSeconds = 30e-6;
// Waking a sleeper takes tens of microseconds, which is little beside a wait of this length.
constexpr double kYieldSeconds = 1e-3;
// How long a death or a disagreement that rings no doorbell can go unnoticed.
constexpr double kTickSeconds = 0.05;

Status poll(Operation& operation, int times) {
  for (int count = 0; count < times; ++count) {
    os::spin_pause();
    if (Status status = operation.advance(); status != Status::kBlocked) return status;
  }
  return Status::kBlocked;
}

class Sleeper {
 public:
  Sleeper(Doorbell& doorbell, Doorbell::Reason reason) : count_(doorbell.sleepers[reason]) {
    count_.fetch_add(1);
    std::atomic_thread_fence(std::memory_order_seq_cst);
  }
  ~Sleeper() { count_.fetch_sub(1); }

 private:
  std::atomic<uint32_t>& count_;
};

Status sleep_until_moved(Operation& operation, Host& host, double deadline) {
  Doorbell& doorbell = operation.context().engine->own_block().doorbell;
  for (;;) {
    Operation::Obstacle obstacle = operation.obstacle();
    operation.publish_obstacle();
    {
      Sleeper sleeper(doorbell, obstacle.reason);
      uint32_t rings = doorbell.rings.load();
      std::optional<Fault> fault = diagnose(operation);
      if (Status status = operation.advance(); status != Status::kBlocked) return status;
      // It may now wait for another of the several messages that it needs at once.
      if (operation.obstacle() != obstacle) continue;
      if (fault) throw *fault;
      double left = deadline - os::now();
      if (left <= 0) throw Fault{Fault::kTimeout, obstacle.rank};
      os::sleep_on(doorbell.rings, rings, std::min(left, kTickSeconds));
    }
    if (Status status = operation.advance(); status != Status::kBlocked) return status;
    if (host.interrupted()) throw Fault{Fault::kInterrupted, obstacle.rank};
  }
}

Status wait_until_moved(Operation& operation, Host& host, double deadline) {
  bool crowded = operation.context().engine->crowded();
  Status status = crowded ? Status::kBlocked : poll(operation, kPollsHoldingOn);
  if (status != Status::kBlocked) return status;
  host.let_go();
  for (double start = os::now(), now = start; now < start + kYieldSeconds && now < deadline;
       now = os::now()) {
    if (!crowded && now < start + kSpinSeconds) {
      status = poll(operation, kPollsBetweenClocks);
    } else {
      os::yield();
      status = operation.advance();
    }
    if (status != Status::kBlocked) return status;
  }
  return sleep_until_moved(operation, host, deadline);
}

}  // namespace

void complete(Operation& operation, Host& host, double deadline) {
  for (Status status = operation.advance(); status != Status::kComplete;) {
    status = status == Status::kMoved ? operation.advance()
                                      : wait_until_moved(operation, host, deadline);
  }
}

}  // namespace tercet
