#pragma once

#include <cstddef>
#include <functional>

namespace warmline::workers {

// Hears how far an engine has got with a prefill, on any thread. `processed` includes `cached`. It may be empty.
using OnPrefill = std::function<void(std::size_t cached, std::size_t processed)>;

}  // namespace warmline::workers
