#pragma once

#include "tools/admin_client.hpp"
#include "transcript/json/outline.hpp"

// The commands for a running warmline's models. They print to standard output, and throw as AdminClient does.
namespace warmline::cli {

// The `models` of an answer.
void print_models(json::Value answer);
void list_models(const AdminOptions& options);
// Both return when the change has taken effect.
void load_model(const AdminOptions& options, const std::string& name);
void unload_model(const AdminOptions& options, const std::string& name);
void show_logs(const AdminOptions& options, const std::string& name, std::size_t lines);
// Also throws if some change needs a restart.
void reload_config(const AdminOptions& options);

}  // namespace warmline::cli
