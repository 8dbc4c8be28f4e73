#include "proxy/request/socket_responses.hpp"

#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

constexpr std::size_t most_lanes = 32;
constexpr std::size_t longest_lane_name = 256;  // it is repeated in every event

}  // namespace

void SocketResponses::read_event(json::Value event) {
  if (event_.is_read) return;
  event_.is_read = true;
  if (const json::Value lane = event["stream_id"]) {
    if (!lane.is_string() || lane.escaped().size() > longest_lane_name)
      throw bad_field("stream_id", "must be a string of at most 256 bytes");
    event_.lane = lane.escaped();
  }
  if (event["type"].escaped() != "response.create")
    throw bad_field("type", "must be 'response.create': no other event is supported");
  if (const std::string_view id = event["previous_response_id"].escaped(); held_.contains(id)) event_.previous_id = id;
}

std::optional<std::string> SocketResponses::find(std::string_view id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = held_.find(id);
  if (found == held_.end()) return std::nullopt;
  std::string text = found->second.text;
  // The text ends with the response's brace and its own.
  if (!found->second.instructions.empty())
    text.insert(text.size() - 2, R"(,"instructions":)" + found->second.instructions);
  return text;
}

void SocketResponses::put(std::string_view id, std::string_view previous_id, std::string_view input_items,
                          std::string_view response) {
  const std::scoped_lock lock(mutex_);
  event_.is_answered = true;
  if (const auto previous = held_.find(previous_id); previous != held_.end()) {
    std::string().swap(previous->second.instructions);
    previous->second.share.shrink_to(previous->second.text.size());
  }
  // A response repeats its request's tools, which no later request takes from it.
  const json::Outline whole = json::Outline::lenient(response);
  json::Object kept;
  kept.escaped("previous_response_id", previous_id).copy("output", whole["output"]);
  Held& held = held_[std::string(id)] = {std::string(previous_id),
                                         json::Object().raw("input", input_items).raw("response", kept.str()).str(),
                                         http::Budget::Share(budget_), std::string(whole["instructions"].raw())};
  std::erase_if(lanes_, [&](const Lane& lane) { return lane.name == event_.lane; });
  lanes_.push_front({event_.lane, std::string(id)});
  if (lanes_.size() > most_lanes) lanes_.pop_back();
  // Idle sockets must not take the memory that requests need.
  if (!budget_.has_room()) lanes_.pop_front();
  while (drop_unreachable() > settings_->limits.body) lanes_.pop_back();
  if (!held_.contains(id)) return;
  try {
    held.share.grow_to(held.text.size() + held.instructions.size());
  } catch (const Error&) {
    lanes_.pop_front();
    drop_unreachable();
  }
}

void SocketResponses::end_event() {
  if (!event_.is_answered && !event_.previous_id.empty()) {
    held_.erase(event_.previous_id);
    drop_unreachable();
  }
  event_ = {};
}

std::size_t SocketResponses::drop_unreachable() {
  decltype(held_) reachable;
  std::size_t bytes = 0;
  for (const Lane& lane : lanes_) {
    for (auto node = held_.extract(lane.latest_id); node;) {
      const Held& held = reachable.insert(std::move(node)).position->second;
      bytes += held.text.size();
      node = held_.extract(held.previous_id);
    }
  }
  held_.swap(reachable);
  return bytes;
}

}  // namespace warmline::proxy
