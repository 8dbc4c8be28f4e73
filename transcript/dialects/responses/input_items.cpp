#include "transcript/dialects/responses/input_items.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <vector>

#include "base/error.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline {
namespace {

std::size_t page_size(const std::optional<std::string>& limit) {
  constexpr std::size_t usual = 20;
  constexpr std::size_t largest = 100;
  if (!limit) return usual;
  std::size_t size = 0;
  const char* end = limit->data() + limit->size();
  if (std::from_chars(limit->data(), end, size).ptr != end || size < 1 || size > largest)
    throw bad_field("limit", "must be a whole number from 1 to 100");
  return size;
}

}  // namespace

std::string list_input_items(std::span<const json::Value> items, const ItemQuery& query) {
  const std::size_t size = page_size(query.limit);
  const std::string order = query.order.value_or("desc");
  if (order != "asc" && order != "desc") throw bad_field("order", "must be asc or desc");
  const auto id_at = [&](std::size_t place) {
    const std::string_view own = items[place]["id"].escaped();
    return own.empty() ? "item_" + std::to_string(place) : std::string(own);
  };

  std::vector<std::size_t> places(items.size());
  std::iota(places.begin(), places.end(), 0);
  if (order == "desc") std::ranges::reverse(places);
  if (query.after) {
    // Finds the last item with that id. Otherwise a repeated id would make a client page for ever.
    const auto seen = std::ranges::find(places.rbegin(), places.rend(), json::escape(*query.after), id_at);
    if (seen == places.rend()) throw bad_field("after", "names no input item of this response");
    places.erase(places.begin(), seen.base());
  }
  json::Object page;
  page.text("object", "list").flag("has_more", places.size() > size);
  places.resize(std::min(places.size(), size));
  json::Array data;
  for (const std::size_t place : places) data.add(json::Object(items[place], {"id"}).escaped("id", id_at(place)));
  page.raw("first_id", places.empty() ? "null" : json::quote_escaped(id_at(places.front())));
  page.raw("last_id", places.empty() ? "null" : json::quote_escaped(id_at(places.back())));
  return page.raw("data", data.str()).str();
}

}  // namespace warmline
