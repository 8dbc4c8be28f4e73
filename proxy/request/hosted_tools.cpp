#include "proxy/request/hosted_tools.hpp"

#include <mutex>
#include <set>

#include "telemetry/log.hpp"
#include "transcript/json/text.hpp"

namespace warmline::proxy {

// Agents offer the same hosted tools on every turn, so each is logged once.
void log_left_out(const std::vector<std::string>& types) {
  constexpr std::size_t max_logged = 64;
  constexpr std::size_t longest_type = 80;
  static std::mutex mutex;
  static std::set<std::string> logged;
  for (const std::string& type : types) {
    const std::string shown = json::quote(std::string_view(type).substr(0, longest_type));
    const std::scoped_lock lock(mutex);
    if (logged.size() < max_logged && logged.insert(shown).second)
      log::warn("no worker can run the hosted tool {}, so it is left out", shown);
  }
}

}  // namespace warmline::proxy
