#include "workers/llama/carrier.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "transcript/json/text.hpp"

namespace warmline::workers::llama {
namespace {

using router::ServedLink;

// The real messages around the carriers: the system text before, and any prefill after. Between a user message and a
// result that both carry, there is a reply with calls, which the prompt must have as the template renders it.
class Skeleton {
 public:
  Skeleton(const Renderer& renderer, const router::History& history) : renderer_(renderer), history_(history) {}

  void add_result(std::string reply, std::string_view results) {
    const json::Document list(fmt::format("[{}]", results));
    between_ = std::move(reply);
    json::Value last;
    for (const json::Value result : list.root()) {
      if (result["role"].escaped() != "tool") continue;
      if (last) between_.append(",").append(last.raw());
      last = result;
    }
    result_ = json::Object(last, {"content"});
  }

  [[nodiscard]] std::string messages(std::string_view first, std::string_view second) const {
    const Media& media = renderer_.media();
    Runs runs = renderer_.head();
    const std::string question = json::Object().text("role", "user").raw("content", media.content(first)).str();
    const std::string result =
        between_.empty() ? "" : json::Object(result_).raw("content", media.content(second)).str();
    runs.push_back(question);
    if (!between_.empty()) runs.insert(runs.end(), {between_, result});
    if (history_.ends_in_prefill()) runs.push_back(history_.links().back().json);
    if (auto folded = history_.head_size() > 1 ? renderer_.folded(runs) : std::nullopt) return std::move(*folded);
    return fmt::to_string(fmt::join(runs, ","));
  }

  // Empty if the template refuses it.
  [[nodiscard]] std::string render(std::string_view first = splice::first_sentinel(),
                                   std::string_view second = splice::second_sentinel()) const {
    std::string text;
    if_declined([&] { text = renderer_.render({messages(first, second)}); });
    return text;
  }

  // Templates treat the parts of a message in ways of their own, so contents with images are tried out.
  [[nodiscard]] std::optional<std::string> filled(std::string_view wanted, std::string_view first,
                                                  std::string_view second = {}) const {
    const Media& media = renderer_.media();
    if (renderer_.chat().trims_content && json::trim(first) != first) return std::nullopt;
    if (!media.empty() &&
        media.lightened(render(media.lightened(first), media.lightened(second))) != media.lightened(wanted))
      return std::nullopt;
    return messages(first, second);
  }

 private:
  const Renderer& renderer_;
  const router::History& history_;
  std::string between_;
  json::Object result_;
};

// The first and the last reply that answers a user with calls. The first stays the same from turn to turn, and the last
// can still be rendered anew at little cost.
std::vector<std::size_t> replies_with_results(const std::vector<ServedLink>& links) {
  std::vector<std::size_t> found;
  for (std::size_t i = 1; i + 1 < links.size(); ++i) {
    if (links[i - 1].role != Role::user || links[i].role != Role::assistant || links[i + 1].role != Role::tool)
      continue;
    found.resize(std::min<std::size_t>(found.size(), 1));
    found.push_back(i);
  }
  return found;
}

// Some templates add the newline that the parser has left at the end of the reasoning. Some put a reply's words after
// its results, where they would end the prompt.
std::vector<std::string> spellings_of(const ServedLink& reply) {
  const json::Outline message = json::Outline::lenient(reply.json);
  const std::string_view reasoning = message["reasoning_content"].escaped();
  std::vector<std::string> spellings;
  if (json::trim(reasoning) != reasoning) {
    json::Object trimmed(message.root(), {"reasoning_content"});
    spellings.push_back(trimmed.escaped("reasoning_content", json::trim(reasoning)).str());
  }
  spellings.emplace_back(reply.json);
  for (std::size_t i = 0, with_words = message["content"].escaped().empty() ? 0 : spellings.size(); i < with_words; ++i)
    spellings.push_back(json::Object(json::Outline(spellings[i]).root(), {"content"}).text("content", "").str());
  return spellings;
}

}  // namespace

std::optional<std::string> carry(const Renderer& renderer, const router::History& history, const splice::Frame& frame,
                                 std::string_view wanted) {
  Skeleton skeleton(renderer, history);
  const std::optional<splice::Frame> around = history.ends_in_prefill() ? splice::Frame::of(skeleton.render()) : frame;
  if (const auto content = around ? around->carrier(wanted) : std::nullopt) return skeleton.filled(wanted, *content);

  const std::vector<ServedLink>& links = history.links();
  for (const std::size_t reply : replies_with_results(links)) {
    for (std::string& spelling : spellings_of(links[reply])) {
      skeleton.add_result(std::move(spelling), links[reply + 1].json);
      if (const auto contents = splice::two_carriers(skeleton.render(), wanted))
        return skeleton.filled(wanted, contents->first, contents->second);
    }
  }
  return std::nullopt;
}

}  // namespace warmline::workers::llama
