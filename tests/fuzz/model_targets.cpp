#include <sstream>
#include <stdexcept>

#include "config/command_line.hpp"
#include "tests/fuzz/targets.hpp"
#include "tools/worker_models.hpp"
#include "workers/calls/retrier.hpp"
#include "workers/install/hub.hpp"
#include "workers/launch/engine_log.hpp"
#include "workers/launch/listener.hpp"
#include "workers/launch/model_file.hpp"

namespace warmline::fuzz {
namespace {

void read_as_gguf(const std::string& bytes) {
  std::istringstream file(bytes);
  static_cast<void>(workers::describe_model(workers::read_gguf(file)));
}

void read_as_tree(const std::string& json) {
  std::vector<std::string> paths;
  for (const workers::RemoteFile& file : workers::parse_hub_tree(json)) {
    promise(!("/" + file.name).starts_with("//") && ("/" + file.name).find("/../") == std::string::npos,
            "a path stays in its folder");
    paths.push_back(file.name);
  }
  if (const auto model = workers::choose_model(paths, ""))
    promise(workers::parts_of(*model).front() == *model, "a model is its first part");
  if (const auto draft = workers::choose_draft(paths, ""))
    promise(!workers::is_projector_name(*draft), "a draft is no projector");
}

void read_as_hub_name(const std::string& text) {
  const std::optional<config::HubModel> name = config::hub_model(text);
  promise(name.has_value() == config::names_hub_model(text), "a name on the hub is read or refused");
  if (!name) return;
  for (const std::string& part : {name->repository, name->revision, name->path})
    promise(!part.starts_with('/') && ("/" + part).find("/.") == std::string::npos, "a name stays in the cache");
}

void read_as_command_line(const std::string& line) {
  config::Launch launch{.args = config::split_words(line, "/home")};
  std::string quoted;
  for (const std::string& word : launch.args) {
    quoted += " \"";
    for (const char c : word) quoted.append(c == '"' || c == '\\' ? "\\" : "").push_back(c);
    quoted += '"';
  }
  promise(config::split_words(quoted, "/home") == launch.args, "quoted words come back as they were");
  config::adopt_command_line(launch);
}

}  // namespace

// A GGUF file, the hub's or a worker's list, a name on the hub, a rate limit, a command line, an engine's log, or a
// file of /proc.
void model_text(std::string_view input) {
  for (const auto read : {read_as_gguf, read_as_tree, read_as_hub_name, read_as_command_line}) {
    try {
      read(std::string(input));
    } catch (const std::runtime_error& error) {
      promise(*error.what() != '\0', "a refusal names its cause");
    }
  }
  for (const cli::ListedModel& model : cli::parse_model_list(input)) promise(!model.name.empty(), "a model has a name");
  for (const std::string& inode : workers::listening_sockets(input, 8001))
    promise(inode.find_first_not_of("0123456789") == std::string::npos, "an inode is a number");
  promise(!workers::start_ticks(input) || input.find(')') != std::string_view::npos, "a process has a name");
  promise(workers::rate_limit_reset(input) >= Seconds(), "a limit resets in the future");
  workers::LogTail tail(3);
  tail.append(input);
  promise(tail.complaint().find('\n') == std::string::npos, "a complaint is one line");
}

}  // namespace warmline::fuzz
