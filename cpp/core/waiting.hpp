// Waits for requests: spin briefly, then yield the core, then sleep.
#pragma once

#include "core/engine.hpp"

namespace tercet {

// The interpreter, as a wait sees it.
class Host {
 public:
  // Lets the process's other threads run. Called before anything that can take long.
  virtual void let_go() = 0;
  // Called now and then while the wait is blocked. Runs signal handlers and the search for
  // deadlocks, and says whether one has raised.
  virtual bool interrupted() = 0;

  uint64_t waited_ticks = 0;  // Spent blocked before the data began to move.

 protected:
  ~Host() = default;
};

enum class Outcome { kReady, kTimeout, kInterrupted };

// Waits until one of the requests is over or needs its waiter; with `idle`, until one is idle.
// `deadline` is on the clock of os::now(), and may be infinite.
Outcome wait(Engine& engine, std::span<Request* const> requests, Host& host, double deadline,
             bool idle = false);

// How long to nap between polls of the link: a small part of the time that it has been silent.
inline double nap_after(double seconds) { return std::clamp(seconds / 16, 50e-6, 20e-3); }

}  // namespace tercet
