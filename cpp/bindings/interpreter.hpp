// The interpreter lock, let go of only when something takes long; and Python's part in a long wait.
#pragma once

#include <nanobind/nanobind.h>

#include <cmath>
#include <mutex>
#include <thread>
#include <utility>

#include "engine/waiting.hpp"

namespace tercet {

// From this size on, a call lets other threads run even if it never has to wait.
inline constexpr size_t kLetGoBytes = 64 << 10;

class InterpreterLock {
 public:
  void release() {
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
  ~InterpreterLock() { take_back(); }

 private:
  PyThreadState* thread_ = nullptr;
};

// `describe` gives a list of what the task waits for, as tercet/runtime/deadlocks.py reads it.
template <class Describe>
class Interpreter final : public Host {
 public:
  Interpreter(Engine& engine, nanobind::handle watcher, double deadline, Describe describe)
      : engine_(engine), watcher_(watcher), timed_(!std::isinf(deadline)), describe_(describe) {}

  void let_go() override { lock_.release(); }

  bool interrupted() override {
    lock_.take_back();
    if (PyErr_CheckSignals() != 0 || !watch()) return true;
    let_go();
    return false;
  }

  // Ends the wait. An exception that interrupted it stays set.
  void resume() {
    lock_.take_back();
    if (!std::exchange(watched_, false)) return;
    nanobind::error_scope pending;
    // A signal handler may raise in there. The board must still be cleared, so that waits its turn.
    for (int attempt = 0; attempt < 3; ++attempt) {
      try {
        watcher_.attr("end")();
        return;
      } catch (nanobind::python_error& error) {
        if (attempt == 0) raised_ = nanobind::borrow(error.value());
      }
    }
  }

  ~Interpreter() {
    if (!raised_) return;
    auto raise = [](void* exception) {
      nanobind::object value = nanobind::steal(static_cast<PyObject*>(exception));
      PyErr_SetObject(value.type().ptr(), value.ptr());
      return -1;
    };
    Py_AddPendingCall(raise, raised_.release().ptr());
  }

 private:
  static constexpr double kWatchSeconds = 0.04;

  bool watch() {
    double now = os::now();
    if (last_watch_ == 0) last_watch_ = now;
    if (now < last_watch_ + kWatchSeconds) return true;
    last_watch_ = now;
    watched_ = true;
    uint64_t activity;
    {
      std::lock_guard guard(engine_.lock());
      activity = engine_.activity();
    }
    try {
      watcher_.attr("tick")(describe_(), timed_, activity);
      return true;
    } catch (nanobind::python_error& error) {
      error.restore();
      return false;
    }
  }

  Engine& engine_;
  nanobind::handle watcher_;
  const bool timed_;
  Describe describe_;
  nanobind::object raised_;
  InterpreterLock lock_;
  double last_watch_ = 0;
  bool watched_ = false;
};

}  // namespace tercet
