#pragma once

#include <filesystem>

#include <sys/types.h>

#include "workers/launch/child_process.hpp"

// The two programs that `warmline launch` starts. Unlike engines, neither is killed with it. Both functions throw
// std::system_error.
namespace warmline::cli {

// Starts it in a session of its own, which no key or closed terminal reaches, with its output in a new `log`.
[[nodiscard]] pid_t start_in_background(workers::Command command, const std::filesystem::path& log);

// Runs it on our terminal, as if the shell had: Ctrl-C and Ctrl-Z are its own. Returns its status as a shell shows it.
[[nodiscard]] int run_in_foreground(workers::Command command);

}  // namespace warmline::cli
