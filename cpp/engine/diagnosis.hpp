// Decides, from what the ranks publish, whether an operation that waits can ever complete.
#pragma once

#include <optional>

#include "engine/operation.hpp"

namespace tercet {

// A slow rank is never a fault. What a peer sent before it left may still be unread, so a fault
// stands only if the operation is still blocked when it is next advanced.
std::optional<Fault> diagnose(const Operation& operation);

}  // namespace tercet
