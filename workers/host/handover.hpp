// A front's calls that take conversations from one host and give them to another.
#pragma once

#include <atomic>

#include "router/store/index.hpp"
#include "workers/engine.hpp"
#include "workers/host/protocol.hpp"

namespace warmline::workers::host {

// What all of a front's moves share: the rate that they may take together, and the speed that they were seen to have.
struct Bandwidth {
  std::atomic<Seconds> free_at{};
  std::atomic<double> seconds_per_byte = 0;
};

enum class Arrival : std::uint8_t { snapshot, transcript, failed, later };

// Whether the engine is a host that conversations can be taken from now.
[[nodiscard]] bool can_give(const Engine& engine);

// The front carries the bytes itself, so no host needs another's address or key. Calls wait, and throw Error.
class Handover {
 public:
  struct Move {
    FrontKeys keys;
    bool head_only = false;
    std::string_view tenant;  // that the conversation must be of, unless this is empty
    // Of the target, if a turn waits: a snapshot is then carried only if that is quicker than a prefill.
    double prefill_seconds_per_token = 0;
  };

  Handover(std::shared_ptr<const Engine> host, Cancelled cancelled)
      : host_(std::move(host)), cancelled_(std::move(cancelled)) {}

  [[nodiscard]] Listing list(bool head_only) const;
  // `later` means that another front is carrying the same snapshot.
  [[nodiscard]] Arrival give(const std::shared_ptr<const Engine>& target, const Move& move, Bandwidth& bandwidth) const;
  // Has this host fetch a conversation from its remote tier. Without a snapshot, the host prefills it in idle time.
  // `failed` means that it has no such tier, or found nothing there.
  [[nodiscard]] Arrival recover(const FrontKeys& keys) const;
  void forget(const FrontKeys& keys) const;
  // Tells a host that is shutting down to wait no longer for this front.
  void finish() const;
  // False if the host has kept something that matches.
  [[nodiscard]] bool purge(const router::Selection& selection) const;

 private:
  [[nodiscard]] std::string ask(Step step, std::string_view body = {}) const;
  void carry(const Handover& target, const Step& step, std::span<const Extent> pieces, Bandwidth& bandwidth) const;
  void keep_to_rate(std::uint64_t bytes, Bandwidth& bandwidth) const;

  std::shared_ptr<const Engine> host_;
  Cancelled cancelled_;
};

}  // namespace warmline::workers::host
