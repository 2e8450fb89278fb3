// The fast path of blocking sends and receives.
#pragma once

#include "bindings/caller.hpp"

namespace tercet {

// Sends `array`, or receives into it. It must be plain and of one of NumPy's own types. Returns
// false, having done nothing, where the message does not fit: Python explains that.
bool transfer_plain(Caller& caller, Thread& thread, bool sends, PyArrayObject* array, int peer,
                    int64_t tag);

}  // namespace tercet
