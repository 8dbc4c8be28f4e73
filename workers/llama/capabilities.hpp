#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <string>

#include "router/fleet.hpp"
#include "transcript/keys/option_rules.hpp"
#include "transcript/splice.hpp"
#include "workers/snapshots/identities.hpp"
#include "workers/snapshots/manager.hpp"

namespace warmline::workers::llama {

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

// What only a slot can show. It holds for the process that was probed, and for any that is launched alike.
struct SlotProfile {
  std::string instance;
  std::string launch;  // a digest of how it was launched; empty for an attached engine
  std::string folder;  // the snapshot folder that was tried
  bool rewinds_freely = false;
  bool shifts = false;       // it was started with --cache-reuse
  bool names_stops = false;  // a chat's reply can tell which stop sequence ended it
  bool exposes_text = false;
  bool sees_folder = false;
  bool sees_memory = false;  // it can follow a link from that folder to a file in memory
  bool is_other_user = false;
  std::string format;            // of its slot files
  bool fails_to_save = false;    // for now, perhaps; a profile with this is not stored
  std::string fingerprint;       // logprobs on a fixed prompt; empty if the engine gave none
  bool reads_carrier = true;     // the special tokens in a message's text stay special
  bool keeps_idle_slots = true;  // a task in one slot does not empty the others
  RamCache ram_cache = RamCache::unknown;
  bool mixes_adapters = true;     // that cache gives a request the state which another adapter made
  std::uint64_t state_bytes = 0;  // of a slot file with one token
  std::uint64_t token_bytes = 0;  // that each further token adds
  std::size_t micro_batch = router::usual_micro_batch;  // between the checkpoints before a prompt's end
  bool restores_checkpoints = false;                    // a slot file has them, so a restored slot can rewind
  std::string sight;  // logprobs on a fixed image; empty unless it reads images, and counts their tokens

  // Whether a pinned request can resume from a prompt that its slot does not hold.
  [[nodiscard]] bool recalls() const { return ram_cache != RamCache::none && ram_cache != RamCache::unpinned; }

  [[nodiscard]] std::string serialize() const;
  static SlotProfile parse(const std::string& serialized);
};

// What one process of llama-server can do.
struct Capabilities {
  std::string child;  // its name behind a server in router mode
  std::size_t slots = 1;
  std::size_t checkpoints = 0;  // the most that a slot keeps
  std::uint64_t launches = 0;   // its supervisor's count of restarts
  bool is_known = false;        // it was probed before warmline last started, and no slot was touched since
  bool may_shift = true;        // its flags do not rule that out
  bool was_asleep = false;      // when it was probed, so its slots are empty
  Key identity;                 // of all that a saved state depends on; none: it gets no snapshots
  std::size_t context = 0;      // of a slot
  bool reads_images = false;
  std::string media_marker;  // what a rendering has in place of an image or a sound. Escaped
  Loaded loaded;             // these two go with an identity
  std::shared_future<std::string> portable_identity;
  TemplateProfile chat;
  SlotProfile slot;

  [[nodiscard]] SnapshotManager::Reach reach() const {
    return {slot.sees_memory ? Place::memory : Place::disk,
            slot.rewinds_freely ? router::Rewind::free : router::Rewind::checkpoints, slot.is_other_user};
  }
  [[nodiscard]] bool splices(bool with_tools) const {
    return !slot.shifts && slot.exposes_text && slot.reads_carrier && chat.splices_answers &&
           (chat.splices_calls || !with_tools);
  }
};

// What warmline has to keep apart on one engine.
struct Constraints {
  bool has_tenants = false;
  bool has_resume_rules = false;

  [[nodiscard]] bool any() const { return has_tenants || has_resume_rules; }
};

[[nodiscard]] router::Pinning pinning_of(const Capabilities& can, Constraints constraints);
// For the operator's log: what the engine goes without, why, and the flag that would do better.
[[nodiscard]] std::string describe_shortcomings(const Capabilities& can, Constraints constraints, bool wants_live,
                                                bool wants_snapshots);

}  // namespace warmline::workers::llama
