#include "proxy/report/reasons.hpp"

#include <map>

namespace warmline::proxy {

std::string_view meaning_of_miss(std::string_view reason) {
  static const std::map<std::string_view, std::string_view> meanings{
      {"tools_changed", "The client changed its tools, which come early in the prompt."},
      {"options_changed", "The client changed an option that the chat template reads."},
      {"system_changed", "The client changed its system prompt."},
      {"message_edited", "The client changed an earlier message."},
      {"reply_edited", "The client replayed a reply in other words than the model wrote."},
      {"history_shortened", "The client dropped or compacted earlier messages."},
      {"reply_incomplete", "The previous reply failed, was aborted or ran out of tokens."},
      {"regenerated", "The client asked again for a turn that was already answered."},
      {"context_full", "Kept reasoning or reminders were dropped to make the prompt fit the context."},
      {"template_drift", "The chat template renders the history differently than before."},
      {"evicted", "Its slot went to another conversation, and no snapshot had it."},
      {"slot_busy", "The slot that had it was serving another request."},
      {"worker_lost", "The worker that had it went down or restarted."},
      {"snapshot_damaged", "Its snapshot was missing or failed its checksum."},
      {"restore_failed", "Its snapshot could not be read, or the engine refused it."},
      {"engine_reused_less", "The engine reused fewer tokens than were predicted."},
      {"continuation_failed", "Live continuation is on, but a reply could not be served as it was sampled."},
  };
  const auto found = meanings.find(reason);
  return found == meanings.end() ? std::string_view() : found->second;
}

}  // namespace warmline::proxy
