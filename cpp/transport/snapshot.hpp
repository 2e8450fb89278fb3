// What a rank publishes in shared memory, as bytes for a rank that cannot see that memory.
#pragma once

#include <string>

#include "transport/segment.hpp"

namespace tercet {

std::string write_snapshot(const Segment& segment, int rank);
// Brings the mirror of `rank` up to date. Returns whether the rank has left or given up anew.
bool read_snapshot(const std::byte* snapshot, const Segment& segment, int rank);

}  // namespace tercet
