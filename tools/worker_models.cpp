#include "tools/worker_models.hpp"

#include <algorithm>
#include <future>
#include <map>

#include "transcript/json/outline.hpp"
#include "workers/calls/route_reader.hpp"

namespace warmline::cli {
namespace {

constexpr auto list_timeout = std::chrono::seconds(2);
constexpr std::size_t most_listed = 256;
constexpr std::size_t longest_listed_name = 256;
constexpr std::string_view usual_tag = ":latest";
constexpr const char* default_name = "default";

bool is_usable_name(std::string_view name) {
  return !name.empty() && name.size() <= longest_listed_name &&
         std::ranges::none_of(name, [](unsigned char c) { return c < ' ' || c == 0x7f; });
}

std::vector<ListedModel> ask_for_models(const config::Url& url) {
  try {
    const workers::HttpClient http(workers::Peer(url), list_timeout);
    return parse_model_list(workers::body_of(http.get(workers::models_route, {list_timeout}), workers::models_route));
  } catch (const std::runtime_error&) {
    return {};
  }
}

}  // namespace

std::vector<ListedModel> parse_model_list(std::string_view json) {
  std::vector<ListedModel> models;
  std::map<std::string, std::size_t> by_weights;
  const json::Outline list = json::Outline::lenient(json);
  std::size_t count = 0;
  for (const json::Value entry : list["data"]) {
    std::string name = entry["id"].text();
    if (!is_usable_name(name) || ++count > most_listed) continue;
    const bool is_adapter = static_cast<bool>(entry["parent"]);
    if (const std::string weights = entry["root"].text(); !weights.empty() && !is_adapter) {
      const auto [first, is_new] = by_weights.try_emplace(weights, models.size());
      if (!is_new) models[first->second].aliases.push_back(name);
      if (!is_new) continue;
    }
    ListedModel& model = models.emplace_back(ListedModel{.name = name, .is_adapter = is_adapter});
    if (name.ends_with(usual_tag) && name != usual_tag)
      model.aliases.push_back(name.substr(0, name.size() - usual_tag.size()));
  }
  return models;
}

WorkerModels::WorkerModels(const std::vector<config::Url>& urls) {
  for (const config::Url& url : urls) listings_.push_back({url});
}

bool WorkerModels::refresh() {
  std::vector<std::future<std::vector<ListedModel>>> answers;
  answers.reserve(listings_.size());
  for (const Listing& listing : listings_)
    answers.push_back(std::async(std::launch::async, ask_for_models, listing.url));
  bool has_changed = false;
  for (std::size_t i = 0; i < answers.size(); ++i) {
    std::vector<ListedModel> models = answers[i].get();
    const std::scoped_lock lock(mutex_);
    if (models.empty() || std::ranges::is_permutation(models, listings_[i].models)) continue;
    const bool has_one_base = std::ranges::count(models, false, &ListedModel::is_adapter) == 1;
    if (!default_) default_ = has_one_base ? models.front().name : "";
    listings_[i].models = std::move(models);
    has_changed = true;
    const auto has_default = [&](const Listing& other) {
      return std::ranges::count(other.models, *default_, &ListedModel::name) > 0;
    };
    if (!default_->empty() && std::ranges::none_of(listings_, has_default)) default_ = listings_[i].models.front().name;
  }
  return has_changed;
}

// "default" keeps its name, under which its conversations are stored, and the workers that have yet to answer.
void WorkerModels::offer(config::Config& config) const {
  const std::scoped_lock lock(mutex_);
  std::vector<config::Model>& models = config.models;
  const bool has_default = default_ != "";
  if (has_default) {
    config.default_model = default_name;
    config::Model& first = models.emplace_back(config::Model{.name = default_name});
    if (default_ && *default_ != default_name) first.aliases = {first.listed_as = *default_};
  }
  const auto model_named = [&](const std::string& name) {
    return std::ranges::find_if(models, [&](const config::Model& model) { return model.answers_to(name); });
  };
  for (const Listing& listing : listings_) {
    const config::WorkerConfig worker{.url = listing.url};
    if (listing.models.empty() && has_default) models.front().workers.push_back(worker);
    for (const ListedModel& listed : listing.models) {
      if (model_named(listed.name) == models.end()) models.push_back({.name = listed.name});
      config::Model& model = *model_named(listed.name);
      if (std::ranges::count(model.workers, worker) == 0) model.workers.push_back(worker);
      for (const std::string& alias : listed.aliases) {
        if (model_named(alias) == models.end()) model.aliases.push_back(alias);
      }
    }
  }
}

}  // namespace warmline::cli
