#pragma once

#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "proxy/http/budget.hpp"
#include "transcript/json/outline.hpp"

namespace warmline::proxy {

// What one WebSocket has of the responses that were not to be stored: the latest of each lane, with those that it
// continues. A lane is what an event names as its `stream_id`. It serves one event at a time, but a job
// of the pool may find a response while another is put.
class SocketResponses {
 public:
  SocketResponses(http::Budget& budget, const Settings& settings) : budget_(budget), settings_(settings) {}

  // Takes note of the event that is served next, unless it has done so. Throws Error (400) unless that asks for a
  // response.
  void read_event(json::Value event);
  [[nodiscard]] bool has_read_event() const { return event_.is_read; }
  // Escaped, and empty if the event names none.
  [[nodiscard]] const std::string& lane() const { return event_.lane; }

  // In the form of a stored response.
  [[nodiscard]] std::optional<std::string> find(std::string_view id) const;
  // Holds the event's response if there is room. If not, its client has to send the whole history again.
  void put(std::string_view id, std::string_view previous_id, std::string_view input_items, std::string_view response);
  void note_stored() { event_.is_answered = true; }
  // If the event has failed, the response that it was to continue is dropped, as the protocol demands.
  void end_event();

 private:
  struct ClientEvent {
    bool is_read = false;
    bool is_answered = false;
    std::string lane;
    std::string previous_id;
  };
  struct Held {
    std::string previous_id;
    std::string text;
    http::Budget::Share share;
    std::string instructions;  // in JSON, for a compaction, until another response continues it
  };
  struct Lane {
    std::string name;
    std::string latest_id;
  };

  // Returns the bytes that are left.
  std::size_t drop_unreachable();

  http::Budget& budget_;
  const Settings& settings_;
  ClientEvent event_;
  mutable std::mutex mutex_;
  std::map<std::string, Held, std::less<>> held_;
  std::list<Lane> lanes_;  // the latest first
};

}  // namespace warmline::proxy
