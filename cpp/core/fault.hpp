// Why a request cannot complete. tercet/runtime/diagnose/ puts it into words.
#pragma once

#include <cstdint>

namespace tercet {

struct Fault {
  enum Kind { kNone, kMismatch, kPeerLost, kTimeout, kInterrupted, kNoMemory, kDeadlock };
  Kind kind = kNone;
  int rank = -1;  // In the segment: the rank that disagrees, is lost, or was waited for.
  explicit operator bool() const { return kind != kNone; }
};

}  // namespace tercet
