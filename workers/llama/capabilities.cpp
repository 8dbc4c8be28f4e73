#include "workers/llama/capabilities.hpp"

#include <fmt/format.h>

#include "transcript/json/writer.hpp"

namespace warmline::workers::llama {

namespace {

std::string_view why_not_live(const SlotProfile& slot) {
  if (slot.shifts)
    return "it has --cache-reuse, which helps only clients that drop old messages. For agents, remove that flag";
  if (!slot.exposes_text) return "it hides its slots' text (set LLAMA_SERVER_SLOTS_DEBUG=1, on a recent build)";
  if (!slot.reads_carrier) return "it reads the special tokens in a message as plain text, so no splice works";
  return "its template could not be made to take replies exactly as they were sampled";
}

std::string_view why_no_snapshots(const SlotProfile& slot) {
  if (slot.fails_to_save) return " until the disk has room and it can write to its folder";
  if (!slot.sees_folder) return ": its --slot-save-path is not snapshots.dir";
  if (slot.fingerprint.empty()) return ": its weights cannot be identified";
  return ": it does not show its restarts (LLAMA_MEDIA_MARKER is set)";
}

std::string ram_cache_notes(const SlotProfile& slot, Constraints constraints) {
  if (!slot.keeps_idle_slots) {
    return fmt::format(
        " It empties its idle slots at each request, so {}. It would do better with --no-cache-idle-slots, and best "
        "with -np N --no-kv-unified --cache-ram 0 --slot-save-path DIR.",
        constraints.any()
            ? "a conversation is cold after any other, as its RAM cache knows neither tenants nor resume rules"
            : "it picks its slots itself, and gets no settling or snapshots");
  }
  if (!constraints.has_tenants || !slot.recalls() || slot.ram_cache == RamCache::unknown) return "";
  return fmt::format(" Its RAM cache would mix tenants, so {}. It would do better with --cache-ram 0.",
                     slot.ram_cache == RamCache::always ? "every turn is cold" : "warmline steers round it");
}

}  // namespace

// Only a pinned slot can be cleared between tenants, or kept on a grid.
router::Pinning pinning_of(const Capabilities& can, Constraints constraints) {
  if (constraints.any()) return router::Pinning::always;
  if (!can.slot.keeps_idle_slots) return router::Pinning::never;
  return can.identity || can.slot.ram_cache == RamCache::none ? router::Pinning::always : router::Pinning::until_full;
}

std::string describe_shortcomings(const Capabilities& can, Constraints constraints, bool wants_live,
                                  bool wants_snapshots) {
  std::string notes = ram_cache_notes(can.slot, constraints);
  if (wants_live && !can.splices(true)) {
    notes += fmt::format(
        " Conversations {}get faithful continuation: {}. They stay cached, but a reply that the template rewrites is "
        "prefilled again.",
        can.splices(false) ? "with tools " : "", why_not_live(can.slot));
  }
  if (wants_snapshots && !can.identity && can.slot.keeps_idle_slots)
    notes += fmt::format(" It gets no snapshots{}.", why_no_snapshots(can.slot));
  if (wants_snapshots && can.identity && can.loaded.weights.files.empty()) {
    notes +=
        " Its snapshots serve only this process of the engine, since warmline cannot read the model file that it "
        "loaded. Give the worker's `model_file` the path of that file, and restart the engine if the file has changed.";
  }
  return notes;
}

std::string SlotProfile::serialize() const {
  return json::Object()
      .text("instance", instance)
      .text("launch", launch)
      .text("folder", folder)
      .flag("rewinds_freely", rewinds_freely)
      .flag("shifts", shifts)
      .flag("names_stops", names_stops)
      .flag("exposes_text", exposes_text)
      .flag("sees_folder", sees_folder)
      .flag("sees_memory", sees_memory)
      .flag("is_other_user", is_other_user)
      .text("format", format)
      .text("fingerprint", fingerprint)
      .flag("reads_carrier", reads_carrier)
      .flag("keeps_idle_slots", keeps_idle_slots)
      .number("ram_cache", static_cast<unsigned>(ram_cache))
      .flag("mixes_adapters", mixes_adapters)
      .number("state_bytes", state_bytes)
      .number("token_bytes", token_bytes)
      .number("micro_batch", micro_batch)
      .flag("restores_checkpoints", restores_checkpoints)
      .text("sight", sight)
      .str();
}

SlotProfile SlotProfile::parse(const std::string& serialized) {
  const json::Outline stored = json::Outline::lenient(serialized);
  const std::size_t cache = stored["ram_cache"].count().value_or(0);
  return {
      .instance = stored["instance"].text(),
      .launch = stored["launch"].text(),
      .folder = stored["folder"].text(),
      .rewinds_freely = stored["rewinds_freely"].is_true(),
      .shifts = stored["shifts"].is_true(),
      .names_stops = stored["names_stops"].is_true(),
      .exposes_text = stored["exposes_text"].is_true(),
      .sees_folder = stored["sees_folder"].is_true(),
      .sees_memory = stored["sees_memory"].is_true(),
      .is_other_user = stored["is_other_user"].is_true(),
      .format = stored["format"].text(),
      .fingerprint = stored["fingerprint"].text(),
      .reads_carrier = stored["reads_carrier"].raw() != "false",
      .keeps_idle_slots = stored["keeps_idle_slots"].raw() != "false",
      .ram_cache =
          cache > static_cast<std::size_t>(RamCache::always) ? RamCache::unknown : static_cast<RamCache>(cache),
      .mixes_adapters = stored["mixes_adapters"].raw() != "false",
      .state_bytes = stored["state_bytes"].count().value_or(0),
      .token_bytes = stored["token_bytes"].count().value_or(0),
      .micro_batch = stored["micro_batch"].count().value_or(router::usual_micro_batch),
      .restores_checkpoints = stored["restores_checkpoints"].is_true(),
      .sight = stored["sight"].text(),
  };
}

}  // namespace warmline::workers::llama
