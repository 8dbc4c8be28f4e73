#pragma once

#include <string_view>
#include <vector>

#include "transcript/paging/draft.hpp"
#include "transcript/paging/pager.hpp"

namespace warmline::paging {

// The left-out lines that a new question brings back, in the order of their texts. Throws ScorerError.
std::vector<Excerpt> recall(const KeyedTranscript& conversation, const Draft& draft, std::string_view question,
                            const Settings& settings, const Surroundings& world);

}  // namespace warmline::paging
