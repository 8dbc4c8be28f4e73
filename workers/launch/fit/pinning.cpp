#include "workers/launch/fit/pinning.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <sstream>

#include "workers/launch/engine_rules.hpp"

namespace warmline::workers {
namespace {

std::vector<std::string> listed_cards(const std::string& list) {
  std::vector<std::string> cards;
  std::istringstream stream(list);
  for (std::string card; std::getline(stream, card, ',');) cards.push_back(card);
  return cards;
}

// By variable, such as CUDA_VISIBLE_DEVICES.
std::map<std::string, std::vector<std::string>> visible_cards(const std::vector<std::string>& env) {
  std::map<std::string, std::vector<std::string>> cards;
  for (const std::string& entry : env) {
    const std::string name = entry.substr(0, entry.find('='));
    if (name.ends_with("_VISIBLE_DEVICES")) cards[name] = listed_cards(entry.substr(entry.find('=') + 1));
  }
  return cards;
}

}  // namespace

bool allows_gpu(const std::vector<std::string>& args, const std::string& gpu) {
  const std::vector<std::string> named = listed_cards(flag_value(args, "-dev --device").value_or(""));
  if (flag_value(args, "-sm --split-mode") != "none") return named.empty() || std::ranges::count(named, gpu) > 0;
  const std::size_t main_gpu = std::strtoul(flag_value(args, "-mg --main-gpu").value_or("0").c_str(), nullptr, 10);
  if (named.empty()) return gpu.substr(gpu.find_last_not_of("0123456789") + 1) == std::to_string(main_gpu);
  return main_gpu < named.size() && named[main_gpu] == gpu;
}

bool may_share_gpus(const std::vector<std::string>& gpus, const std::vector<std::string>& env,
                    const config::Launch& other) {
  const auto own = visible_cards(env);
  const auto others = visible_cards(other.env);
  if (own == others) return std::ranges::any_of(gpus, [&](const auto& gpu) { return allows_gpu(other.args, gpu); });
  for (const auto& [name, cards] : own) {
    const auto found = others.find(name);
    if (found != others.end() && std::ranges::find_first_of(cards, found->second) == cards.end()) return false;
  }
  return flag_value(other.args, "-dev --device") != "none";
}

}  // namespace warmline::workers
