#include "router/slots/frontier.hpp"

namespace warmline::router {
namespace {

// llama-server's checkpoints sit 4 tokens, and 4 tokens plus a micro-batch, before a prompt's end. It keeps 32, and
// adds none within 64 tokens of the last.
constexpr std::size_t checkpoint_offset = 4;
constexpr std::size_t checkpoint_spacing = 64;
constexpr std::size_t kept_checkpoints = 32;

std::size_t shared_with(const Frontier& frontier, TokenSpan next) {
  return frontier.tokens ? common_prefix(TokenSpan(*frontier.tokens), next) : 0;
}

}  // namespace

std::size_t last_checkpoint(std::span<const std::size_t> checkpoints, std::size_t position) {
  const auto past = std::ranges::upper_bound(checkpoints, position);
  return past == checkpoints.begin() ? 0 : *(past - 1);
}

std::size_t Frontier::resume(std::size_t shared, Rewind rewind) const {
  shared = std::min(shared, held);
  if (rewind == Rewind::free || length == shared || (!exact && shared == size())) return shared;
  return last_checkpoint(checkpoints, shared);
}

std::size_t Frontier::fork(TokenSpan next) const { return exact ? std::min(shared_with(*this, next), held) : 0; }

std::size_t Frontier::reach(TokenSpan next) const {
  constexpr std::size_t opening_tokens = 8;  // that prompts may share whatever their sketches
  if (!exact || text_prefix(next) == 0) return opening_tokens;
  return fork(next) < held ? fork(next) : length.value_or(SIZE_MAX);
}

// As llama-server looks for them: it skips tokens of the slot, but none of the prompt.
std::size_t Frontier::shiftable(TokenSpan next, std::size_t shared) const {
  constexpr std::size_t shortest_run = 32;
  std::size_t found = shared;
  for (std::size_t at = shared; at < held && found < next.size();) {
    const std::size_t run = (*tokens)[at] == next[found]
                                ? common_prefix(TokenSpan(*tokens).first(held).subspan(at), next.subspan(found))
                                : 0;
    if (run >= shortest_run) found += run;
    at += run >= shortest_run ? run : 1;
  }
  return found - shared;
}

void Frontier::reused(std::size_t cached, std::size_t reach, bool recalls) {
  if (cached > reach) {
    shifted_from = std::min(shifted_from, recalls ? 0 : reach);
  } else if (cached <= shifted_from) {
    shifted_from = SIZE_MAX;
  }
}

bool Frontier::leads_to(TokenSpan next) const { return held > 0 && is_exactly(fork(next)); }

bool Frontier::may_trap(TokenSpan next) const {
  if (!scope || !exact || !length) return true;
  const std::size_t shared = shared_with(*this, next);
  if (std::min(shared, held) == next.size()) return true;
  // Past `held`, the slot has tokens that are not known.
  return shared >= held && length == next.size();
}

bool Frontier::may_trap(const Prompt& next) const {
  const bool extends = scope && size() < next.size() && shared_with(*this, *next.tokens) == size();
  if (!exact && extends && !next.ends_in_prefill) return false;
  if (next.exact && !may_trap(TokenSpan(*next.tokens))) return false;
  if (next.exact && text_prefix(*next.tokens) == next.size()) return true;
  // No guard can be made for it. But it ends in a generation prompt, which is not how a whole reply ends.
  return next.ends_in_prefill || !length || stable <= prompt;
}

void Frontier::prefilled(const SharedTokens& next, std::size_t count, std::size_t micro_batch) {
  const std::size_t shared = shared_with(*this, TokenSpan(*next).first(count));
  const std::size_t kept = resume(shared, Rewind::checkpoints);
  std::erase_if(checkpoints, [&](std::size_t position) { return position > kept; });
  for (const std::size_t back : {checkpoint_offset + micro_batch, checkpoint_offset}) {
    const std::size_t position = std::max(kept, count - std::min(count, back));
    if (position > (checkpoints.empty() ? 0 : checkpoints.back()) + checkpoint_spacing) checkpoints.push_back(position);
  }
  if (checkpoints.size() > kept_checkpoints)
    checkpoints.erase(checkpoints.begin(), checkpoints.end() - kept_checkpoints);
  if (tokens != next) {
    stable = std::min(stable, shared);  // it is still worth saving if this prefill comes to nothing
    prompt = 0;
  }
  tokens = next;
  length = held = count;
  is_interrupted = is_saved_whole = false;
}

void Frontier::started(const Prompt& next, std::size_t micro_batch) {
  prefilled(next.tokens, next.size(), micro_batch);
  exact = next.exact;
  is_ahead = false;
  length.reset();
  prompt = next.size();
}

// A resend may add a message, so it counts as the same conversation without the generation prompt.
void Frontier::interrupted(const Prompt& asked, std::size_t sure) {
  const std::size_t shared = shared_with(*this, *asked.tokens);
  const std::size_t worth_saving = std::min(stable, shared);
  expects(asked.tokens, asked.exact, std::min(sure, shared));
  length.reset();
  stable = worth_saving;
  prompt = asked.history_end;
  is_interrupted = true;
}

void Frontier::answered(const Prompt& asked, std::size_t prompt_tokens, std::optional<std::size_t> sampled) {
  // The last sampled token is never evaluated.
  if (sampled && (exact || !asked.ends_in_prefill)) length = prompt_tokens + std::max<std::size_t>(*sampled, 1) - 1;
  stable = asked.history_end;
}

void Frontier::expects(const SharedTokens& next, bool next_exact, std::size_t in_slot) {
  std::erase_if(checkpoints, [&](std::size_t position) { return position > in_slot; });
  tokens = next;
  exact = next_exact;
  held = in_slot;
  prompt = std::min(prompt, in_slot);
  stable = size();
}

}  // namespace warmline::router
