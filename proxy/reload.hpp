#pragma once

#include <functional>
#include <vector>

#include "proxy/access/tenants.hpp"
#include "proxy/fleet/fleet.hpp"

namespace warmline::proxy {

// Takes over what a running process can of a changed config. Requests under way go on. For one thread.
class Reloader {
 public:
  Reloader(Settings& settings, Tenants& tenants, Fleet& fleet, Metrics& metrics)
      : settings_(settings), tenants_(tenants), fleet_(fleet), metrics_(metrics) {}

  // Logs what it applied and what needs a restart. If `read` throws, nothing changes.
  void reload(const std::function<config::Config()>& read);
  // Goes on with the changes of workers, which take a while.
  void tick();

 private:
  struct Member {
    SharedModel model;
    config::Worker worker;
    bool operator==(const Member&) const = default;
  };

  void apply(const config::Config& next);
  bool try_join(const Member& member);
  bool try_leave(const Member& member);

  Settings& settings_;
  Tenants& tenants_;
  Fleet& fleet_;
  Metrics& metrics_;
  std::vector<Member> joining_;
  std::vector<Member> leaving_;
};

}  // namespace warmline::proxy
