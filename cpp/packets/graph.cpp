#include "graph.hpp"

#include <numeric>
#include <string>

namespace tercet::packets {

Graph::Graph(std::vector<Operation> operations, const std::vector<Dependency>& dependencies)
    : operations_(std::move(operations)),
      moments_(2 * operations_.size()),
      first_follower_(moments_.size() + 1),
      followers_(dependencies.size()) {
  const auto awaited = [](const Dependency& edge) {
    return 2 * size_t{edge.before} + !edge.on_start;
  };
  for (const auto& edge : dependencies) {
    ++first_follower_[awaited(edge)];
    ++moments_[2 * size_t{edge.after}].unmet;
  }
  std::partial_sum(first_follower_.begin(), first_follower_.end(), first_follower_.begin());
  for (const auto& edge : dependencies) followers_[--first_follower_[awaited(edge)]] = edge.after;
  // An end waits for its own start, and for the network unless it is a delay's.
  for (size_t i = 0; i < operations_.size(); ++i) {
    moments_[2 * i + 1].unmet = operations_[i].kind == Kind::kDelay ? 1 : 2;
  }
}

void Graph::begin(Messages& released) {
  for (size_t moment = 0; moment < moments_.size(); ++moment) {
    if (!moments_[moment].unmet) reached_.push_back(moment);
  }
  settle(released);
}

void Graph::arrived(const Message& message, Tick time, Messages& released) {
  meet(2 * size_t{operations_[message.id].match} + 1, time);
  settle(released);
}

void Graph::sent(const Message& message, Tick time, Messages& released) {
  meet(2 * size_t{message.id} + 1, time);
  settle(released);
}

void Graph::meet(size_t moment, Tick time) {
  moments_[moment].time = std::max(moments_[moment].time, checked(time));
  if (--moments_[moment].unmet == 0) reached_.push_back(moment);
}

void Graph::settle(Messages& released) {
  while (!reached_.empty()) {
    const size_t moment = reached_.back();
    reached_.pop_back();
    const Tick time = moments_[moment].time;
    for (size_t i = first_follower_[moment]; i < first_follower_[moment + 1]; ++i) {
      meet(2 * size_t{followers_[i]}, time);
    }
    if (moment % 2) continue;
    const auto id = static_cast<uint32_t>(moment / 2);
    const Operation& operation = operations_[id];
    meet(moment + 1, time + (operation.kind == Kind::kDelay ? operation.amount : 0));
    if (operation.kind != Kind::kSend) continue;
    if (operation.peer == operation.rank) {
      meet(moment + 1, time);
      meet(2 * size_t{operation.match} + 1, time);
    } else {
      released.push_back({time, operation.amount, operation.rank, operation.peer, 0, id, 0});
    }
  }
}

Tick Graph::finish() const {
  Tick last = 0;
  for (size_t i = 0; i < operations_.size(); ++i) {
    if (moments_[2 * i + 1].unmet) {
      throw Stalled("operation " + std::to_string(i) + " of rank " +
                    std::to_string(operations_[i].rank) +
                    " never ends: it is part of a cycle of dependencies, or waits for one");
    }
    last = std::max(last, end_of(i));
  }
  return last;
}

}  // namespace tercet::packets
