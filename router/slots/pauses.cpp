#include "router/slots/pauses.hpp"

#include <algorithm>

namespace warmline::router {
namespace {

// The start of the message that lies as many messages before the end as the edited one did.
std::size_t start_of_like_message(TokenSpan prompt, const Edit& edit, TokenSpan delimiters) {
  const auto delimits = [&](Token token) { return std::ranges::find(delimiters, token) != delimiters.end(); };
  auto later = std::ranges::count_if(edit.earlier.subspan(edit.shared), delimits);
  for (std::size_t end = prompt.size(); end > 0; --end) {
    if (delimits(prompt[end - 1]) && later-- == 0) return end;
  }
  return 0;
}

}  // namespace

std::vector<std::size_t> plan_pauses(const RouteRequest& request, const Plan& plan, const std::optional<Edit>& edit,
                                     std::size_t micro_batch) {
  const TokenSpan prompt = *request.prompt.tokens;
  const std::size_t first_image = text_prefix(prompt);  // agents drop their oldest
  std::vector<std::size_t> wanted{request.block_end, first_image};
  // A client edits at the same place again, or as far before the end: in messages, or in tokens.
  if (edit && edit->shared < edit->earlier.size()) {
    wanted.push_back(edit->shared);
    wanted.push_back(start_of_like_message(prompt, *edit, request.delimiters));
    wanted.push_back(prompt.size() - std::min(prompt.size(), edit->earlier.size() - edit->shared));
  }
  std::ranges::sort(wanted);

  std::vector<std::size_t> pauses;
  for (const std::size_t position : wanted) {
    const auto covers = [&](std::size_t stop) { return stop <= position && position - stop <= micro_batch / 2; };
    if (position <= plan.resume || position > first_image || position + micro_batch >= prompt.size()) continue;
    if (covers(plan.resume) || std::ranges::any_of(pauses, covers) ||
        std::ranges::any_of(plan.marks, covers, &Mark::position))
      continue;
    pauses.push_back(position);
  }
  return pauses;
}

}  // namespace warmline::router
