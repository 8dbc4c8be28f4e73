#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "transcript/splice_check.hpp"
#include "workers/engine.hpp"

namespace warmline::workers {

// How a prompt was put together from a reply's sampled text. Texts are as the engine's `Render` gives them.
struct Splice {
  std::size_t reply = 0;  // its link
  std::size_t end = 0;    // of the links that are served
  std::string rest;       // what the template put after the reply's marker in the short stand-in
  std::size_t added = 0;  // where the end-of-turn token lies in `rest`
};

// Compares one engine's splices with full renderings while it serves. After the first difference, the tenant's
// conversations with that template and those options get faithful continuation. Thread-safe.
class SpliceGuard {
 public:
  // Renders messages with the conversation's tools, and the other fields of `body`. Blocks, and throws Error.
  using Render = std::function<std::optional<std::string>(const Conversation&, json::Value body,
                                                          std::string_view messages, const Cancelled&)>;

  SpliceGuard(const Engine& engine, Render render, splice::Markers markers)
      : engine_(engine), render_(std::move(render)), markers_(std::move(markers)) {}

  // The conversation under faithful continuation, if a splice like its own has differed. Otherwise null.
  [[nodiscard]] std::shared_ptr<Conversation> substitute(const Conversation& conversation) const;

  // Whether the request's template options render all that comes before this reply as those did that rendered its
  // sampled text, which has that hash. Blocks, and throws Error.
  [[nodiscard]] bool fits_options(const Conversation& conversation, std::size_t reply, Key hash,
                                  const Cancelled& cancelled) const;

  // Whether the splice may be served. Only a short history is rendered while its turn waits. Blocks, and throws Error.
  [[nodiscard]] bool allows(const Conversation& conversation, const Splice& splice, const Cancelled& cancelled) const;

  // Does the rest of the check on the pool, within a share of the engine's time. The history must be committed.
  void check_later(std::shared_ptr<const Conversation> conversation, Splice splice) const;

 private:
  [[nodiscard]] Key verdict_key(const Conversation& conversation) const;
  [[nodiscard]] std::optional<bool> ends_alike(const Conversation& conversation, const Splice& splice,
                                               const Cancelled& cancelled) const;
  [[nodiscard]] bool differs(const Conversation& conversation, const Splice& splice) const;
  void step_aside(const Conversation& conversation) const;

  const Engine& engine_;
  Render render_;
  splice::Markers markers_;
  mutable std::atomic<double> next_check_s_ = 0;  // Unix time; infinite while a check runs
};

}  // namespace warmline::workers
