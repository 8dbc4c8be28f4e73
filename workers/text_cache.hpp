#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "base/waits.hpp"
#include "transcript/keys/key.hpp"
#include "transcript/keys/recent_values.hpp"
#include "transcript/replay_habit.hpp"
#include "transcript/splice.hpp"
#include "transcript/tokens.hpp"

namespace warmline::workers {

// The start of a prompt, cut before a special token. No token spans that cut, so a longer prompt is tokenized from
// there on.
struct PromptStart {
  std::string text;     // escaped; without the special token
  SharedTokens tokens;  // with it
  Key hash;             // of the template and the text, if the text was sampled
};

// Names a reply's sampled text in the index. No other template's text passes for it.
inline Key sampled_hash(const Hasher& hasher, std::string_view template_id, std::string_view text) {
  return Digest(hasher).add(template_id).add(text).key();
}

// What a template puts around the messages that follow one system block.
struct PromptFrame {
  splice::Frame text;
  Tokens block;  // the head, up to its last special token
  Tokens tail;
};

// What keeps whole transcripts away from the engine's template and tokenizer on a warm turn. Thread-safe.
class TextCache {
 public:
  // Says that the prompt start after a reply is being worked out, or a conversation prefetched, for as long as the
  // result lives.
  [[nodiscard]] std::shared_ptr<void> promise(Key reply) {
    const std::scoped_lock lock(mutex_);
    return {nullptr, [this, place = promised_.insert(reply)](void*) {
              const std::scoped_lock kept(mutex_);
              promised_.erase(place);
              fulfilled_.notify_all();
            }};
  }

  [[nodiscard]] bool is_promised(Key reply) {
    const std::scoped_lock lock(mutex_);
    return promised_.contains(reply);
  }

  void wait_for(Key reply) {
    std::unique_lock lock(mutex_);
    fulfilled_.wait(lock, [&] { return !promised_.contains(reply); });
  }

  void clear() {
    starts.clear();
    frames.clear();
    habits.clear();
    image_sizes.clear();
    loosened_tools.clear();
  }

  RecentValues<PromptStart> starts{std::size_t{192} << 20U};  // bytes
  RecentValues<PromptFrame> frames{std::size_t{32} << 20U};
  RecentValues<ReplayHabit> habits{4096};        // entries
  RecentValues<std::size_t> image_sizes{16384};  // in tokens
  RecentValues<bool> loosened_tools{4096};       // the sets of tools that a grammar took only when they were loosened

 private:
  std::mutex mutex_;
  Condition fulfilled_;
  std::multiset<Key> promised_;
};

}  // namespace warmline::workers
