// Python objects as bytes, with no copy of the large arrays inside them.
#pragma once

#include "python/request.hpp"

namespace tercet {

// Where the pickle lies. The request holds that memory. `borrows` says that some of it is the
// object's own, which the program could change.
Layout pickle(BoundRequest& request, nb::handle object, bool* borrows = nullptr);
// Large arrays in the result are views of `memory`.
nb::object unpickle(const BoundRequest& request, os::Memory memory, size_t bytes);

}  // namespace tercet
