#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "transcript/keys/assistant_turn.hpp"
#include "transcript/keys/drift_rules.hpp"
#include "transcript/keys/key.hpp"
#include "transcript/keys/tool_defaults.hpp"
#include "transcript/transcript.hpp"

namespace warmline {

// One link of the key chain: a message, or the messages that clients lay out in several ways, which are a reply with
// its calls and the results of those calls.
struct Link {
  Role role = Role::other;
  std::size_t first = 0;  // its messages in the transcript
  std::size_t count = 1;
  Key digest;           // of what it says, reasoning aside
  Key key;              // of the transcript up to here
  Key reasoning;        // none if it has no reasoning
  Key sent;             // hash of its messages as they lie in the request; none if they do not
  bool masked = false;  // a drift rule hides part of it from the key, or could
  bool media = false;   // it has parts that are not text
};

// A transcript reduced to what the model would read. Respelling a request changes none of these keys.
struct Canonical {
  Key scope;  // tenant, model and the client's salt
  Key tools;
  Key options;  // for the template. They are in no other key, since most change only a prompt's end
  Key root;
  std::vector<Link> links;
};

// What came of an earlier request, under the same rules, whose first `messages` were the same bytes.
struct Earlier {
  const Canonical* canonical = nullptr;
  std::size_t messages = 0;
};

Canonical canonicalize(const Transcript& transcript, const Hasher& hasher, const DriftRules& rules,
                       std::string_view tenant, std::string_view model, Earlier earlier = {});

// The scope of a request, narrowed by the salt that its client gave it, if any. A gateway keeps its users apart so.
Key narrowed(Key scope, json::Value request, const Hasher& hasher);

// The keys of stored format 1 had a request's options at their root. This is the root that they had.
Key root_key(const Canonical& canonical, Key options, const Hasher& hasher);

// The digest and reasoning that an assistant message gets as a link.
Link reply_link(const Message& message, ToolDefaults& defaults, const Hasher& hasher);

Key calls_digest(const AssistantTurn& turn, json::Value tools, const Hasher& hasher);

// Pairs results with the calls of one reply, by id. Calls that share an id are answered in order. It holds views.
class CallIndex {
 public:
  struct Call {
    std::string_view id;
    std::string_view name;
    std::size_t position = 0;
  };

  void assign(std::span<const json::Value> calls);
  // For each message, the call that it answers, or null. Valid until the next use of this index.
  std::span<const Call* const> pair(std::span<const Message> results);

 private:
  std::vector<Call> calls_;            // by id
  std::vector<std::size_t> answered_;  // at the first call of each id; all zero between uses
  std::vector<const Call*> paired_;
};

}  // namespace warmline
