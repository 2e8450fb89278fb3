// Runs an operation to its end: spin briefly, then yield the core, then sleep.
#pragma once

#include "engine/operation.hpp"

namespace tercet {

// The interpreter, as a wait sees it.
class Host {
 public:
  // Lets the process's other threads run. Called before anything that can take long.
  virtual void let_go() = 0;
  // Runs signal handlers, and says whether one has raised.
  virtual bool interrupted() = 0;

 protected:
  ~Host() = default;
};

// `deadline` is on the clock of os::now(), and may be infinite. Throws Fault.
void complete(Operation& operation, Host& host, double deadline);

}  // namespace tercet
