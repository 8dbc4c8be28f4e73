#include "transcript/json/excerpt.hpp"

#include <algorithm>
#include <functional>

namespace warmline::json {
namespace {

bool lies_in(std::string_view text, const char* place) {
  return std::less_equal()(text.data(), place) && std::less()(place, text.data() + text.size());
}

// simdjson takes no text of 4 GiB or more.
std::uint32_t narrow(std::integral auto size) { return static_cast<std::uint32_t>(size); }

}  // namespace

Excerpt::Excerpt(const Outline& outline, Value array, std::size_t bytes) {
  const std::string_view text = array.raw().substr(1, bytes);
  nodes_.reserve(outline.size_bytes() / sizeof(Node));
  for (const Value element : array) {
    const std::uint32_t end = narrow(element.raw().data() - text.data()) + narrow(element.raw().size());
    if (end > text.size()) break;
    pack(element, text);
    ends_.push_back({end, narrow(nodes_.size())});
  }
  nodes_.shrink_to_fit();
  respelled_.shrink_to_fit();
  for (const char* place : outline.lone_surrogates()) {
    if (lies_in(text, place)) lone_surrogates_.push_back(narrow(place - text.data()));
  }
}

void Excerpt::pack(Value value, std::string_view text) {
  const auto span_of = [&](std::string_view part, bool& respelled) {
    if (part.empty()) return Span{};
    respelled = !lies_in(text, part.data());
    const Span span{respelled ? narrow(respelled_.size()) : narrow(part.data() - text.data()), narrow(part.size())};
    if (respelled) respelled_ += part;
    return span;
  };
  const std::size_t index = nodes_.size();
  Packed& node = nodes_.emplace_back();
  node.kind = value.kind();
  node.raw = {narrow(value.raw().data() - text.data()), narrow(value.raw().size())};
  node.name = span_of(value.name(), node.name_respelled);
  node.escaped = span_of(value.escaped(), node.text_respelled);
  for (const Value child : value) pack(child, text);
  nodes_[index].extent = narrow(nodes_.size() - index);
}

std::size_t Excerpt::elements_within(std::size_t bytes) const {
  const auto fits = [&](End end) { return end.byte <= bytes; };
  return static_cast<std::size_t>(std::ranges::partition_point(ends_, fits) - ends_.begin());
}

void Excerpt::unpack(const char* start, std::size_t elements, std::vector<Node>& nodes,
                     std::vector<const char*>& lone_surrogates) const {
  const auto view = [&](Span span, bool respelled) {
    return std::string_view((respelled ? respelled_.data() : start) + span.at, span.size);
  };
  for (std::size_t i = 0, count = nodes_of(elements); i < count; ++i) {
    const Packed& packed = nodes_[i];
    Node& node = nodes.emplace_back();
    node.raw = view(packed.raw, false);
    node.name = view(packed.name, packed.name_respelled);
    node.escaped = view(packed.escaped, packed.text_respelled);
    node.extent = packed.extent;
    node.kind = packed.kind;
  }
  for (const std::uint32_t at : lone_surrogates_) {
    if (at < bytes_of(elements)) lone_surrogates.push_back(start + at);
  }
}

std::size_t Excerpt::size_bytes() const {
  return (nodes_.size() * sizeof(Packed)) + (ends_.capacity() * sizeof(End)) + respelled_.size() +
         (lone_surrogates_.capacity() * sizeof(std::uint32_t));
}

}  // namespace warmline::json
