#pragma once

#include <optional>
#include <string>

#include "tools/admin_client.hpp"

// The commands that ask a running warmline. They print to standard output, and throw as AdminClient does.
namespace warmline::cli {

struct CacheFilter {
  std::optional<std::string> tenant;
  std::optional<std::string> model;
  std::optional<std::string> older_than;
  bool all = false;
};

struct NewWorker {
  std::string url;
  std::optional<std::string> model;
  std::optional<std::string> engine;
  std::optional<std::string> worker_model;
  std::optional<std::string> ca_file;
  std::optional<std::string> weight;
  std::optional<std::string> max_concurrent;
  std::optional<std::string> role;
  std::optional<std::string> kv_events;
};

void show_status(const AdminOptions& options);
void explain_turn(const AdminOptions& options, const std::string& id);

void list_cache(const AdminOptions& options, const CacheFilter& filter);
// Also throws if selected slots stayed busy.
void purge_cache(const AdminOptions& options, const CacheFilter& filter);

void list_workers(const AdminOptions& options);
// These return when the change has taken effect.
void add_worker(const AdminOptions& options, const NewWorker& worker);
void drain_worker(const AdminOptions& options, const std::string& name);
void resume_worker(const AdminOptions& options, const std::string& name);
void remove_worker(const AdminOptions& options, const std::string& name);

}  // namespace warmline::cli
