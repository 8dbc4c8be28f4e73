#pragma once

#include <memory>
#include <optional>
#include <string>

#include "proxy/fleet/model.hpp"
#include "proxy/http/budget.hpp"
#include "proxy/turn/route.hpp"
#include "router/history.hpp"
#include "router/store/index.hpp"
#include "transcript/dialects/reply_writer.hpp"
#include "transcript/recognizer.hpp"

namespace warmline::proxy {

struct Core;
class SharedResponses;

// The member in which a front sends a host `loaded_tools`, for which a chat completion has no place.
inline constexpr std::string_view loaded_tools_field = "warmline_loaded_tools";

// One request, from its bytes to its history. Later members hold views of earlier ones, so it never moves.
struct Request {
  Request() = default;
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;
  ~Request();

  Route route = Route::chat;
  std::string id;
  std::string tenant;
  std::string user_agent;
  std::string body;
  http::Budget::Share share;
  bool from_front = false;
  SharedResponses* shared = nullptr;  // the turn's, where replicas share stored responses

  // Set by parse.
  std::optional<Recognizer::Reading> sent;
  std::string translated;
  std::optional<Recognizer::Reading> translation;
  json::Value chat;  // in the form that a worker takes
  std::string loaded_tools;
  std::optional<std::size_t> thinking_budget;
  Model* model = nullptr;
  const Tuning* tuning = nullptr;
  bool streams = false;
  bool wants_several = false;  // the engine would spread it over slots of its own choice
  std::unique_ptr<ReplyWriter> writer;
  std::size_t writer_bytes = 0;  // what that keeps of the request
  bool stores_response = false;

  // Set by become, which points `chat` here.
  std::string view;
  std::optional<Recognizer::Reading> viewed;

  // Set by key. Only a conversation has a transcript, and a history too unless that is left to hosts.
  Key scope;  // tenant, model and adapters
  std::optional<Transcript> transcript;
  Canonical canonical;
  std::optional<router::Index::Scope> records;
  std::optional<router::History> history;
  bool live = false;
  bool keeps_sampled = false;  // replies are served as they were sampled

  Key shed_identity;  // set by shed

  // These throw Error.
  void parse(Core& core);
  void key(Core& core);
  // Takes another chat body in place of its own, and keys that.
  void become(Core& core, std::string chat_body);
  // Matches the history anew, with replies as the client replays them.
  void drop_hidden_text(const Core& core);
  // Frees its texts and all that holds views of them. A reply may stream for minutes, and needs none of that.
  void shed(const Core& core);

  // The memory that its texts and their outlines take.
  [[nodiscard]] std::size_t size_bytes() const;
  // The same for a request that is sent again.
  [[nodiscard]] Key identity(const Core& core) const;
};

}  // namespace warmline::proxy
