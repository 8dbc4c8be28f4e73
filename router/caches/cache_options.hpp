#pragma once

#include "router/placement.hpp"

namespace warmline::router {

// Serving a request from one cache that its engine manages.
struct CacheOption {
  Estimate estimate;
  Seconds cost{};
  std::optional<std::size_t> cached;  // by events
  bool is_full = false;               // it must wait for a reply to end
  bool is_home = false;               // the conversation was served here, and most of it is still there
  bool was_evicted = false;
  bool would_thrash = false;  // it is cold, and would push out conversations that are under way
};

// Prices one request on workers that manage their own cache. It refers to what it is given.
class CacheOptions {
 public:
  CacheOptions(const RouteRequest& request, const FleetView& fleet, std::size_t length);

  [[nodiscard]] CacheOption on(CacheId cache) const;

 private:
  [[nodiscard]] std::size_t scaled(std::size_t guessed_tokens) const;
  [[nodiscard]] Holding modelled(CacheId cache) const;
  // Of prefilling from `resume` on. Each conversation that shares a prefix bears only its part of it.
  [[nodiscard]] Seconds charge(const WorkerState& worker, const Prices& price, std::size_t resume) const;

  const RouteRequest& request_;
  const FleetView& fleet_;
  double scale_;
  std::size_t length_;
  Holdings holdings_;
  std::size_t shared_;
};

}  // namespace warmline::router
