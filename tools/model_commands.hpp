#pragma once

#include "tools/admin_client.hpp"
#include "transcript/json/outline.hpp"

// The commands for a running warmline's models. They print to standard output, and throw as AdminClient does.
namespace warmline::cli {

// The `models` of an answer.
void print_models(json::Value answer);
void list_models(const AdminOptions& options);
// These return when the change has taken effect.
void load_model(const AdminOptions& options, const std::string& name);
void unload_model(const AdminOptions& options, const std::string& name);
void unload_all_models(const AdminOptions& options);
// Prints nothing but a download's progress, to standard error. Returns the loaded model's JSON.
[[nodiscard]] std::string await_load(const AdminClient& client, const std::string& name);

struct LogOptions {
  std::string model;  // empty: every launched one
  std::size_t lines = 100;
  bool follows = false;
};
void show_logs(const AdminOptions& options, const LogOptions& log);
// Also throws if some change needs a restart.
void reload_config(const AdminOptions& options);

}  // namespace warmline::cli
