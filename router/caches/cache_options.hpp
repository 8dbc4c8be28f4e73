#pragma once

#include "router/placement.hpp"

namespace warmline::router {

// Serving a request from one cache that its engine manages.
struct CacheOption {
  Estimate estimate;
  Seconds cost{};
  std::optional<std::size_t> cached;  // by events, or in a lower tier
  bool is_full = false;               // it must wait for a reply to end
  Source source = Source::cold;
  std::optional<Reason> loss;  // why a conversation that was served here is not on the GPU
  bool would_thrash = false;   // it is cold, and would push out conversations that are under way
};

// Prices one request on workers that manage their own cache. It refers to what it is given.
class CacheOptions {
 public:
  CacheOptions(const RouteRequest& request, const FleetView& fleet, std::size_t length);

  [[nodiscard]] CacheOption on(CacheId cache) const;

 private:
  [[nodiscard]] std::size_t scaled(std::size_t guessed_tokens) const;
  [[nodiscard]] Holding modelled(CacheId cache) const;
  // Corrects what was `held` by what the engine tells. Returns what it tells of its lower tiers.
  std::optional<Fetch> told(CacheId cache, std::size_t kept, Holding& held) const;
  // The most promising of the prefixes that may be in the worker's lower tiers, beyond those in `best`.
  [[nodiscard]] Fetch supposed(CacheId cache, Fetch best) const;
  void note_offloaded(const Holding& holding);
  // Why the cache that served the conversation last, and was `sent` so many of its tokens, has only `held`.
  [[nodiscard]] std::optional<Reason> loss(CacheId cache, std::size_t sent, std::size_t held, bool is_told) const;
  [[nodiscard]] Seconds reading_time(const WorkerState& worker, const Fetch& fetch, bool is_located) const;
  // Of prefilling from `resume` on. Each conversation that shares a prefix bears only its part of it.
  [[nodiscard]] Seconds charge(const WorkerState& worker, const Prices& price, std::size_t resume) const;

  const RouteRequest& request_;
  const FleetView& fleet_;
  double scale_;
  std::size_t length_;
  Holdings holdings_;
  std::size_t shared_;
  std::vector<Holding> offloaded_;  // the longest in each group of workers, where those in no group count as one
};

}  // namespace warmline::router
