#include "workers/install/commands.hpp"

#include <cstdio>
#include <stdexcept>

#include <fmt/format.h>

#include "workers/launch/child_process.hpp"
#include "workers/launch/launch_spec.hpp"

namespace warmline::workers::install {
namespace {

constexpr std::size_t largest_output = std::size_t{1} << 20;

// The engine takes each of its flags from a variable too, and those are meant for serving.
std::vector<std::string> environment_with(const std::vector<std::string>& changes) {
  std::vector<std::string> environment = current_environment();
  std::erase_if(environment, [](const std::string& entry) { return entry.starts_with("LLAMA_ARG_"); });
  return with_variables(std::move(environment), changes);
}

Finished follow(ChildProcess& child, const RunOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  std::string output;
  while (!options.timeout || std::chrono::steady_clock::now() - start < *options.timeout) {
    const auto ending = child.ending();
    const std::string more = child.read(std::chrono::milliseconds(ending ? 0 : 5));
    if (ending && more.empty()) return {child.exit_status(), *ending, output};
    if (options.echo) std::fwrite(more.data(), 1, more.size(), stderr);
    if (output.size() < largest_output) output += more;
  }
  return {std::nullopt, fmt::format("did not end within {} s", options.timeout->count()), output};
}

}  // namespace

void say(std::string_view line) { fmt::print(stderr, "==> {}\n", line); }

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

Finished run(std::vector<std::string> words, const RunOptions& options) {
  const auto program = find_tool(words.front());
  if (!program) return {.ending = "is missing"};
  words.front() = program->string();
  try {
    ChildProcess child({std::move(words), environment_with(options.environment)});
    return follow(child, options);
  } catch (const std::system_error& error) {
    return {.ending = "cannot be run: " + error.code().message()};
  }
}

std::string run_checked(const std::vector<std::string>& words, const RunOptions& options) {
  const Finished finished = run(words, options);
  if (finished.status == 0) return finished.output;
  const std::string said = options.echo ? "" : finished.last_line();
  throw std::runtime_error(fmt::format("{} {}{}{}", std::filesystem::path(words.front()).filename().string(),
                                       finished.ending, said.empty() ? "" : ": ", said));
}

}  // namespace warmline::workers::install
