#include "workers/profile.hpp"

#include "transcript/json/writer.hpp"

namespace warmline::workers {

std::string SlotProfile::serialize() const {
  return json::Object()
      .text("instance", instance)
      .text("folder", folder)
      .flag("rewinds_freely", rewinds_freely)
      .flag("exposes_text", exposes_text)
      .flag("sees_folder", sees_folder)
      .text("fingerprint", fingerprint)
      .flag("reads_carrier", reads_carrier)
      .flag("keeps_idle_slots", keeps_idle_slots)
      .number("ram_cache", static_cast<unsigned>(ram_cache))
      .number("state_bytes", state_bytes)
      .number("token_bytes", token_bytes)
      .str();
}

SlotProfile SlotProfile::parse(const std::string& serialized) {
  const json::Outline stored = json::Outline::lenient(serialized);
  const std::size_t cache = stored["ram_cache"].count().value_or(0);
  return {
      .instance = stored["instance"].text(),
      .folder = stored["folder"].text(),
      .rewinds_freely = stored["rewinds_freely"].is_true(),
      .exposes_text = stored["exposes_text"].is_true(),
      .sees_folder = stored["sees_folder"].is_true(),
      .fingerprint = stored["fingerprint"].text(),
      .reads_carrier = stored["reads_carrier"].raw() != "false",
      .keeps_idle_slots = stored["keeps_idle_slots"].raw() != "false",
      .ram_cache =
          cache > static_cast<std::size_t>(RamCache::always) ? RamCache::unknown : static_cast<RamCache>(cache),
      .state_bytes = stored["state_bytes"].count().value_or(0),
      .token_bytes = stored["token_bytes"].count().value_or(0),
  };
}

}  // namespace warmline::workers
