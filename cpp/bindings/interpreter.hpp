// The interpreter lock, let go of only when something takes long.
#pragma once

#include <Python.h>

#include <thread>
#include <utility>

#include "engine/waiting.hpp"

namespace tercet {

class Interpreter final : public Host {
 public:
  void let_go() override {
    if (!thread_) thread_ = PyEval_SaveThread();
  }
  void take_back() {
    if (!thread_) return;
    // During shut-down, Python ends a daemon thread by unwinding it from inside this call. Going
    // on would free Python objects without the lock, so such a thread stays here instead.
    struct Trap {
      bool armed = true;
      ~Trap() {
        while (armed) std::this_thread::sleep_for(std::chrono::hours(1));
      }
    } trap;
    PyEval_RestoreThread(std::exchange(thread_, nullptr));
    trap.armed = false;
  }
  ~Interpreter() { take_back(); }
  bool interrupted() override {
    take_back();
    if (PyErr_CheckSignals() != 0) return true;
    let_go();
    return false;
  }

 private:
  PyThreadState* thread_ = nullptr;
};

}  // namespace tercet
