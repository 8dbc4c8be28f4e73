#include "workers/launch/programs.hpp"

#include <cstdio>
#include <stdexcept>

#include <fmt/format.h>

#include "workers/launch/launch_spec.hpp"

namespace warmline::workers {
namespace {

constexpr std::size_t largest_output = std::size_t{1} << 20;

Finished follow_to_end(ChildProcess& child, const RunOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  std::string output;
  while (!options.timeout || std::chrono::steady_clock::now() - start < *options.timeout) {
    if (options.cancelled && options.cancelled()) return {.ending = "was cancelled"};
    const auto ending = child.ending();
    const std::string more = child.read(std::chrono::milliseconds(ending ? 0 : 5));
    if (ending && more.empty()) return {child.exit_status(), *ending, output};
    if (options.echo) std::fwrite(more.data(), 1, more.size(), stderr);
    if (output.size() < largest_output) output += more;
  }
  return {std::nullopt, fmt::format("did not end within {} s", options.timeout->count()), output};
}

}  // namespace

std::optional<std::filesystem::path> find_tool(const std::string& name) {
  for (const std::filesystem::path folder : {"", "/opt/rocm/bin", "/usr/local/cuda/bin", "/usr/lib/wsl/lib"}) {
    if (auto found = find_program(folder / name)) return found;
  }
  return std::nullopt;
}

std::string Finished::last_line() const {
  const std::string text = output.substr(0, output.find_last_not_of(" \r\n") + 1);
  return text.substr(text.rfind('\n') + 1);
}

std::string Finished::complaint() const { return last_line().empty() ? ending : ending + ": " + last_line(); }

Finished run_program(std::vector<std::string> words, const RunOptions& options) {
  const auto program = find_tool(words.front());
  if (!program) return {.ending = "is missing"};
  words.front() = program->string();
  try {
    ChildProcess child({std::move(words), options.environment});
    return follow_to_end(child, options);
  } catch (const std::system_error& error) {
    return {.ending = "cannot be run: " + error.code().message()};
  }
}

std::string run_checked(const std::vector<std::string>& words, const RunOptions& options) {
  const Finished finished = run_program(words, options);
  if (finished.status == 0) return finished.output;
  throw std::runtime_error(fmt::format("{} {}", std::filesystem::path(words.front()).filename().string(),
                                       options.echo ? finished.ending : finished.complaint()));
}

}  // namespace warmline::workers
