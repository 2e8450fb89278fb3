// Waiting for the first of some transfers to end.
#pragma once

#include <span>

#include "engine/mailroom.hpp"
#include "engine/task.hpp"

namespace tercet {

class AnyTransfer final : public Task {
 public:
  AnyTransfer(Engine& engine, std::span<Transfer* const> transfers)
      : engine_(engine), transfers_(transfers) {}

  Status advance(bool insistent) override;
  // A transfer whose peer has gone or given up ends as lost.
  Status examine() override;
  Obstacle obstacle() const override { return {-1, Doorbell::kRoom}; }
  bool is_under_way() const override;

 private:
  bool is_any_over() const;
  int lost_peer(const Transfer& transfer) const;

  Engine& engine_;
  std::span<Transfer* const> transfers_;
};

}  // namespace tercet
