#pragma once

#include <functional>
#include <vector>

#include "config/reload.hpp"
#include "proxy/access/tenants.hpp"
#include "proxy/models/fleet.hpp"

namespace warmline::proxy {

// Takes over what a running process can of a changed config. Requests under way go on. Thread-safe.
class Reloader {
 public:
  Reloader(std::function<config::Config()> read, Settings& settings, Tenants& tenants, Fleet& fleet, Metrics& metrics)
      : read_(std::move(read)), settings_(settings), tenants_(tenants), fleet_(fleet), metrics_(metrics) {}

  // Logs what it applied and what needs a restart. Throws std::runtime_error, and then nothing has changed.
  config::Reload reload();
  // Goes on with the changes of workers, which take a while.
  void tick();

 private:
  struct Member {
    SharedModel model;
    config::WorkerConfig worker;
    bool operator==(const Member&) const = default;
  };

  void apply(const config::Config& next);
  void change_workers(const SharedModel& model, const std::vector<config::WorkerConfig>& from,
                      const std::vector<config::WorkerConfig>& to);
  void move_workers();
  bool try_join(const Member& member);
  bool try_leave(const Member& member);

  std::function<config::Config()> read_;
  Settings& settings_;
  Tenants& tenants_;
  Fleet& fleet_;
  Metrics& metrics_;
  std::mutex mutex_;
  std::vector<Member> joining_;
  std::vector<Member> leaving_;
};

}  // namespace warmline::proxy
