// Engines and contexts as Python holds them. tercet/runtime/context.py extends both.
#pragma once

#include <list>

#include "core/engine.hpp"
#include "python/accounts.hpp"
#include "python/guards.hpp"
#include "python/plans.hpp"

namespace tercet {

class BoundRequest;

struct BoundEngine {
  // Frees the requests that were dropped, and have ended since. Looks into new faults.
  void reap();
  // Has Python answer a rank that needs all the others. Returns false if that has raised.
  static bool serve_summons(Engine& engine);

  std::shared_ptr<Engine> core;
  bool strict;
  uint64_t boards_cleared = 0;
  BoundRequest* newest = nullptr;  // Of the nonblocking requests that the exit must see to.
  bool keeps_error = false;        // One of them is there only because nobody heard its error.

  std::list<BoundContext*> contexts = {};
  Accounts accounts = {};
};

struct BoundContext : Context {
  BoundContext(nb::handle engine_object, uint64_t id, std::vector<int> members, std::string name);
  ~BoundContext();

  Engine& core() const { return *engine.core; }
  int size() const { return members.size(); }
  bool has_queue() const { return uint64_t{enqueued} != uint64_t{dequeued}; }
  int rank_of(int member) const {
    if (member < size() && members[member] == member) return member;
    return std::ranges::find(members, member) - members.begin();
  }
  // A context of these ranks. All that pass the same label and number get the same.
  nb::object child(nb::handle self, const std::string& label, const std::vector<int>& ranks,
                   uint64_t number) const;

  const nb::object engine_object;
  BoundEngine& engine;
  const std::string name;
  const int rank;
  int peer_count = size();       // Messages go to its first so many ranks.
  bool reroutes = false;         // Python makes its collectives, on another context.
  bool has_counterpart = false;  // A real MPI carries its messages, as bare bytes.
  std::shared_ptr<Plans> plans;  // Once it has made a collective.
  double timeout = INFINITY;     // Of the nonblocking collectives that start from now on.
  bool is_busy = false;          // A thread is in a blocking collective.
  uint64_t persistent_count = 0;
  bool guards_inputs = true;   // False where a call is meant to read its input in its turn.
  bool takes_shorter = false;  // A receive into a flat array takes a message with fewer elements.
  PendingOutputs pending_outputs;

 private:
  std::list<BoundContext*>::iterator place_;
};

}  // namespace tercet
