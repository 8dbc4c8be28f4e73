#include "proxy/request/stored_responses.hpp"

#include <ranges>

#include <fmt/format.h>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "proxy/request/outline_cost.hpp"
#include "telemetry/metric_names.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

std::string not_found(std::string_view id) {
  return fmt::format("the response '{}' was not found: it was never stored, has expired or was deleted",
                     id.substr(0, 80));
}

json::Value previous_of(json::Value stored) {
  return stored["starts_chain"].is_true() ? json::Value() : stored["response"]["previous_response_id"];
}

}  // namespace

void ResponseStore::sync(std::uint64_t known_errors) const {
  constexpr auto patience = std::chrono::seconds(20);
  if (database.sync_within(patience) && database.errors() == known_errors) return;
  metrics.add(metric::cache_failures, {"sync"});
  throw Error(503, "store_failed",
              "stored responses cannot be written to disk; a request with `store: false` is still served");
}

void ResponseStore::follow_deletions() const {
  const auto erase = [this](std::string_view tenant, std::string_view id) {
    StoredResponses(*this, std::string(tenant), nullptr).erase(id);
  };
  deletions.follow(erase, unix_now());
}

Key StoredResponses::key(std::string_view id) const {
  return Digest(store_.hasher).add("response").add(tenant_).add(id).key();
}

bool StoredResponses::has_room() const { return store_.index.has_room(tenant_, store_.settings->tenants.size() > 1); }

void StoredResponses::require_room() const {
  if (has_room()) return;
  throw Error(507, "store_full",
              "there is no room for more stored responses; delete some, or send `store: false`. The operator can raise "
              "index.max_responses_size");
}

void StoredResponses::put(const Model& model, std::string_view id, std::string_view previous_id,
                          std::string_view input_items, std::string_view response) {
  const std::string text = fmt::format(R"({}{}"input":{},"response":{}}})", opening_of_stored(model.name()),
                                       previous_id.empty() ? R"("starts_chain":true,)" : "", input_items, response);
  store_.index.put(tenant_, key(id), model.name(), text, unix_now());
  if (shared_ != nullptr) shared_->put(id, previous_id, text);
}

void StoredResponses::keep_fetched(const Model& model) {
  if (shared_ == nullptr || !has_room()) return;
  for (const auto& [id, text] : shared_->fetched()) {
    if (text.empty() || store_.index.find(tenant_, key(id), unix_now()) || store_.deletions.has(tenant_, id)) continue;
    store_.index.put(tenant_, key(id), model.name(), text, unix_now());
  }
}

json::Value StoredResponses::hold(std::string text) {
  loaded_bytes_ += text.size();
  if (loaded_bytes_ > 8 * store_.settings->limits.body)
    throw Error(413, "body_too_large", "the stored responses of this request are too large");
  if (share_ != nullptr) share_->grow_by(text.size() + outline_bytes(text));
  return loaded_.emplace_front(std::move(text)).root();
}

json::Value StoredResponses::load(std::string_view id) {
  if (std::optional<std::string> held = socket_ == nullptr ? std::nullopt : socket_->find(id)) {
    has_read_from_socket_ = true;
    return hold(std::move(*held));
  }
  if (shared_ != nullptr && store_.deletions.has(tenant_, id)) return {};
  if (shared_ != nullptr && shared_->fetched().contains(id)) {
    const std::string& text = shared_->fetched().find(id)->second;
    if (!text.empty()) return hold(text);
    erase(id);
    return {};
  }
  if (std::optional<std::string> text = store_.index.find(tenant_, key(id), unix_now())) {
    const json::Value stored = hold(std::move(*text));
    if (shared_ != nullptr) shared_->mend(id, previous_of(stored).escaped(), stored.raw());
    return stored;
  }
  if (shared_ != nullptr) shared_->require_answer();
  return {};
}

json::Value StoredResponses::require(std::string_view id) {
  const json::Value stored = load(id);
  if (!stored) throw Error(404, "response_not_found", not_found(id));
  return stored;
}

std::string StoredResponses::response(std::string_view id) { return std::string(require(id)["response"].raw()); }

std::vector<json::Value> StoredResponses::input_items(std::string_view id) {
  const json::Value stored = require(id);
  std::vector<json::Value> items = items_up_to(previous_of(stored));
  for (const json::Value item : stored["input"]) items.push_back(item);
  return items;
}

void StoredResponses::erase(std::string_view id) { store_.index.erase(tenant_, key(id)); }

std::vector<json::Value> StoredResponses::items_up_to(json::Value id) {
  if (id && !id.is_string()) throw bad_field("previous_response_id", "must be a string");
  std::vector<json::Value> chain;
  for (; !id.escaped().empty(); id = previous_of(chain.back())) {
    if (!chain.emplace_back(load(id.escaped())))
      throw Error(400, "previous_response_not_found", not_found(id.text()), "previous_response_id");
  }
  latest_ = chain.empty() ? json::Value() : chain.front()["response"];
  std::vector<json::Value> items;
  for (const json::Value stored : std::views::reverse(chain)) {
    for (const json::Value item : stored["input"]) items.push_back(item);
    for (const json::Value item : stored["response"]["output"]) items.push_back(item);
  }
  return items;
}

std::vector<json::Value> StoredResponses::outputs_of(const std::vector<std::string>& ids) {
  std::vector<json::Value> items;
  for (const std::string& id : ids) {
    for (const json::Value item : load(id)["response"]["output"]) items.push_back(item);
  }
  return items;
}

}  // namespace warmline::proxy
