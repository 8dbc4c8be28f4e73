#include "workers/remote/s3_answers.hpp"

#include <array>
#include <chrono>

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/ascii.hpp"

namespace warmline::workers::remote {
namespace {

// What the first such element holds. `xml` then starts after it.
std::optional<std::string_view> take_element(std::string_view& xml, std::string_view name) {
  const std::size_t start = xml.find(fmt::format("<{}>", name));
  const std::size_t end = start == std::string_view::npos ? start : xml.find(fmt::format("</{}>", name), start);
  if (end == std::string_view::npos) return std::nullopt;
  const std::string_view content = xml.substr(0, end).substr(start + name.size() + 2);
  xml.remove_prefix(end + name.size() + 3);
  return content;
}

std::string text_of(std::string_view xml, std::string_view name) {
  constexpr std::array<std::pair<const char*, const char*>, 5> entities{
      {{"&lt;", "<"}, {"&gt;", ">"}, {"&(?:quot|#34);", "\""}, {"&(?:apos|#39);", "'"}, {"&amp;", "&"}}};
  std::string text(take_element(xml, name).value_or(""));
  for (const auto& [entity, character] : entities) {
    if (text.find('&') != std::string::npos) RE2::GlobalReplace(&text, entity, character);
  }
  return text;
}

std::optional<Object> object_in(std::string_view xml) {
  using namespace std::chrono;
  static const RE2 timestamp(R"((\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)(?:\.\d+)?(?:Z|\+00:00))");
  static const RE2 size(R"((\d{1,14}))");
  Object object{text_of(xml, "Key")};
  std::array<int, 6> at{};
  if (object.name.empty() || !RE2::FullMatch(text_of(xml, "Size"), size, &object.bytes) ||
      !RE2::FullMatch(text_of(xml, "LastModified"), timestamp, at.data(), &at[1], &at[2], &at[3], &at[4], &at[5]))
    return std::nullopt;
  const year_month_day date = year(at[0]) / at[1] / at[2];
  if (!date.ok()) return std::nullopt;
  object.modified = sys_days(date).time_since_epoch() + hours(at[3]) + minutes(at[4]) + seconds(at[5]);
  return object;
}

}  // namespace

std::optional<Page> read_listing(std::string_view xml) {
  if (xml.find("</ListBucketResult>") == std::string_view::npos) return std::nullopt;
  Page page;
  if (text_of(xml, "IsTruncated") == "true") {
    page.next = text_of(xml, "NextContinuationToken");
    if (page.next.empty()) return std::nullopt;
  }
  while (const std::optional<std::string_view> entry = take_element(xml, "Contents")) {
    std::optional<Object> object = object_in(*entry);
    if (!object) return std::nullopt;
    page.objects.push_back(std::move(*object));
  }
  return page;
}

std::string error_code_in(std::string_view xml) {
  constexpr std::size_t longest_code = 64;
  const std::string code = text_of(xml, "Code");
  return code.size() <= longest_code && is_word(code, ".") ? code : "";
}

}  // namespace warmline::workers::remote
