#pragma once

#include <span>
#include <string>
#include <vector>

#include "transcript/paging/draft.hpp"
#include "transcript/paging/pager.hpp"

namespace warmline::paging {

// The user's words among `texts`, as a query.
std::string question_in(std::span<const Text> texts);

// Whether the texts that may be cut have bytes enough for `min_tokens`.
bool is_long(std::span<const Text> texts, const Settings& settings);

struct Cuts {
  std::vector<Edit> edits;                      // one for each text; without kept spans if it stays whole
  PagingOutcome outcome = PagingOutcome::none;  // paged, or why long content was not
};

// Decides what is served of a turn's new texts. Throws ScorerError.
Cuts cut(std::span<const Text> texts, std::string_view question, const Draft& draft, const Settings& settings,
         const Surroundings& world);

}  // namespace warmline::paging
