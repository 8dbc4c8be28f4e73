#include "proxy/admin/audit.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "config/percent.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/outline.hpp"
#include "transcript/json/text.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t max_shown_bytes = 200;
// These say what an action applies to. Other arguments may hold a key.
constexpr std::array<std::string_view, 5> shown_arguments{"url", "model", "tenant", "older_than", "all"};

std::string shown(std::string_view text) { return json::quote(text.substr(0, max_shown_bytes)); }

// A URL that is refused may have a password in it.
std::string_view without_credentials(std::string_view url) {
  url.remove_prefix(url.rfind('@') + 1);
  return url.substr(0, url.find('?'));
}

std::string described(const AdminCall& call) {
  std::string line = fmt::format("{} at {}", call.caller, call.address);
  if (const std::string_view origin = call.head.field("x-forwarded-for"); !origin.empty())
    line += fmt::format(" (forwarded for {})", shown(origin));
  line += fmt::format(" called {}", shown(fmt::format("{} {}", call.head.method, call.head.path())));
  const std::vector<config::QueryParameter> query = config::query_of(call.head.target);
  const json::Outline body = json::Outline::lenient(call.body);
  for (const std::string_view name : shown_arguments) {
    const auto given = std::ranges::find(query, name, &config::QueryParameter::name);
    const json::Value member = body[name];
    if (given == query.end() && !member) continue;
    const std::string value = given != query.end() ? given->value.value_or("")
                              : member.is_string() ? member.text()
                                                   : std::string(member.raw());
    line += fmt::format(" {}={}", name, shown(name == "url" ? without_credentials(value) : value));
  }
  return line;
}

}  // namespace

void audited(const AdminCall& call, const std::function<void()>& act) {
  if (call.head.method == "GET" || call.head.method == "HEAD") return act();
  const std::string line = described(call);
  log::info("admin: {}", line);
  try {
    act();
  } catch (const Error& error) {
    log::info("admin: {}, which failed with {}", line, error.code());
    throw;
  }
}

}  // namespace warmline::proxy
