#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "transcript/keys/key.hpp"

namespace warmline::router {

// What the index knows about a transcript up to one link. Stored, so fields are only ever added at the end.
struct Record {
  Key kv;                    // chain over the spellings that were served, this link's included
  Key spelling;              // hash of this link's messages as they were served
  Key reasoning;             // of a reply, as it was sampled or first seen
  Key reply;                 // the latest reply generated after this link
  Key alias;                 // if set, this record only points to another
  Key text;                  // names the prompt text that ends in this reply, as it was sampled
  std::uint64_t worker = 0;  // that generated this reply, or last served a transcript ending here or soon after
  std::uint64_t tools = 0;   // of a reply: its transcript's tools and options, to tell what changed
  std::uint64_t options = 0;
  std::uint32_t slot = 0;
  std::uint32_t process = 0;   // tells that worker's engine processes apart
  std::uint32_t depth = 0;     // links before this one
  std::uint32_t tokens = 0;    // of a reply, or of the cut one after this link: the prompt's and its own, if known
  std::uint32_t used_s = 0;    // Unix time, kept by the store
  bool generated = false;      // a worker wrote this reply
  bool replayed = false;       // the spelling is a client's
  bool has_reasoning = false;  // the spelling includes reasoning
  bool continued = false;      // another link has followed this one
  bool cut = false;            // the latest reply after this link failed, was aborted or ran out of tokens
  std::uint32_t ordered = 0;   // tokens that warmline has prefilled for the next request that gets this far
  std::uint32_t branches = 0;  // how often a request has gone on from here otherwise than those before it

  // Whether this reply with `other` reasoning needs a key of its own. Only reasoning that a model sampled may be
  // restored: to delete reasoning that the client wrote itself is an edit.
  [[nodiscard]] bool conflicts_with_reasoning(Key other) const { return other != reasoning && (other || !generated); }
  bool operator==(const Record&) const = default;
};

// One tenant's records. A failure reads as an absent record.
class Records {
 public:
  Records() = default;
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;
  virtual ~Records() = default;

  virtual std::optional<Record> find(Key key) = 0;
  // A quicker way to find a run of records, which may end before any of them. `next` is given each record, null at
  // first, and returns the key of the one to follow, or none. It must not use the records.
  virtual void find_run(const std::function<Key(const Record*)>& /*next*/) {}
  virtual std::optional<std::string> spelling(Key key) = 0;
  // The spelling, or null unless the spelling has this hash.
  virtual std::shared_ptr<const std::string> checked_spelling(Key key, Key hash, const Hasher& hasher) {
    std::optional<std::string> messages = spelling(key);
    return messages && hasher(*messages) == hash ? std::make_shared<const std::string>(std::move(*messages)) : nullptr;
  }
  virtual void put(Key key, const Record& record) = 0;
  virtual void put_spelling(Key key, std::string_view messages) = 0;
};

}  // namespace warmline::router
