#include "transcript/paging/view.hpp"

#include <fmt/format.h>

namespace warmline::paging {
namespace {

// Raise this number when the wording below changes: stored views would no longer give the bytes that were served.
constexpr std::uint64_t wording = 1;
constexpr std::string_view note =
    "[Note: this content was shortened. Parts that seemed unrelated to the question are left out where marked.]\\n";

}  // namespace

std::vector<Key> view_keys(const Canonical& canonical, const Hasher& hasher, std::string_view template_id,
                           std::size_t context) {
  std::vector<Key> keys;
  keys.reserve(canonical.links.size());
  Key key = Digest(hasher).add("view").add(wording).add(canonical.scope).add(template_id).add(context).key();
  for (const Link& link : canonical.links) keys.push_back(key = chain(hasher, key, link.digest));
  return keys;
}

std::string shortened(std::string_view text, std::span<const Span> kept) {
  std::string out;
  for (std::size_t i = 0; i < kept.size(); ++i) {
    if (i == 1) out += note;
    if (i > 0) {
      const std::size_t lines = count_lines(Span{kept[i - 1].end, kept[i].begin}.of(text));
      out += fmt::format("[... {} line{} left out ...]\\n", lines, lines == 1 ? "" : "s");
    }
    out += kept[i].of(text);
  }
  return out;
}

std::string recalled(std::span<const Quotation> quotations) {
  std::string out;
  for (const auto& [text, role, span] : quotations) {
    const std::size_t before = count_lines(text.substr(0, span.begin));
    out +=
        fmt::format("[Lines {}-{} of a {} that was shortened:]\\n{}", before + 1, before + count_lines(span.of(text)),
                    role == Role::tool ? "tool result" : "message", span.of(text));
  }
  return out.empty() ? out : out + "[End of excerpts]\\n\\n";
}

}  // namespace warmline::paging
