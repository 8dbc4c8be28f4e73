#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "transcript/option_rules.hpp"
#include "transcript/splice.hpp"
#include "workers/engine_table.hpp"

namespace warmline::workers {

// What renderings have shown about a chat template.
struct TemplateProfile {
  std::string id;  // equal where the template and the vocabulary are
  bool refuses_late_system = false;
  bool trims_content = false;
  bool splices_answers = false;  // a carrier reproduced the wanted prompt after a final answer
  bool splices_calls = false;    // and after tool calls
  splice::Seam after_answer;
  splice::Seam after_calls;
  OptionRules options;
};

// When an engine looks in its own RAM cache, which has the earlier prompts of every tenant. Stored by number.
enum class RamCache : std::uint8_t {
  unknown,  // taken for at_fork
  none,
  unpinned,  // for a request that names no slot
  at_fork,   // also for one that parts from its slot's tokens, but not for one that extends or only shortens them
  always,
};

// What only a slot can show. It is kept for as long as the engine's process lives.
struct SlotProfile {
  std::string instance;
  std::string folder;  // the snapshot folder that was tried
  bool rewinds_freely = false;
  bool exposes_text = false;
  bool sees_folder = false;
  std::string fingerprint;       // logprobs on a fixed prompt; empty if the engine gave none
  bool reads_carrier = true;     // the special tokens in a message's text stay special
  bool keeps_idle_slots = true;  // a task in one slot does not empty the others
  RamCache ram_cache = RamCache::unknown;
  std::uint64_t state_bytes = 0;  // of a slot file with one token
  std::uint64_t token_bytes = 0;  // that each further token adds

  // Whether a pinned request can resume from a prompt that its slot does not hold.
  [[nodiscard]] bool recalls() const { return ram_cache != RamCache::none && ram_cache != RamCache::unpinned; }

  [[nodiscard]] std::string serialize() const;
  static SlotProfile parse(const std::string& serialized);
};

// What a worker's engine can do, as probed since it last started.
struct Profile {
  std::string engine;
  std::string build;
  std::size_t slots = 0;    // 0: it manages its own cache
  std::size_t context = 0;  // tokens per slot; 0: unknown
  std::string identity;     // all that a saved state depends on; empty if that is not known
  SlotProfile slot;
  TemplateProfile chat;
  EngineTraits traits;  // of an engine that manages its own cache
  std::string model;    // the name that its requests carry
  bool pages = false;   // it shortens long prompts by itself
  std::string notes;    // for the operator's log: sentences, each after a space
  // Of a host, which is another warmline.
  std::string host;            // its lasting id
  bool takes_tenants = false;  // it lets this key name a request's tenant
  bool isolates_tenants = false;

  [[nodiscard]] bool is_host() const { return !host.empty(); }
  [[nodiscard]] bool splices(bool with_tools) const {
    return slot.exposes_text && slot.reads_carrier && chat.splices_answers && (chat.splices_calls || !with_tools);
  }
};

}  // namespace warmline::workers
