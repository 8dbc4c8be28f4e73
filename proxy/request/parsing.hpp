#pragma once

#include <memory>
#include <optional>
#include <string>

#include "proxy/http/budget.hpp"
#include "proxy/request/route.hpp"
#include "proxy/request/stored_responses.hpp"
#include "transcript/dialects/reply_writer.hpp"
#include "transcript/keys/recognizer.hpp"

// The first stages of a request: its bytes, the parsed request, and the keyed conversation.
namespace warmline::proxy {

struct Received {
  Received(Route its_route, workers::Caller who, std::string bytes, http::Budget::Share its_share)
      : route(its_route), caller(std::move(who)), body(std::move(bytes)), share(std::move(its_share)) {}
  Received(const Received&) = delete;
  Received& operator=(const Received&) = delete;
  ~Received();

  const Route route;
  const workers::Caller caller;
  std::string body;  // parsing mends lone surrogates in place
  http::Budget::Share share;
  SocketResponses* socket = nullptr;  // if it came over a WebSocket. Only for parsing, and for the reply's writer
  bool is_open_responses = false;     // by its headers
};

// A request with the texts that it holds views of. It never moves.
struct Parsed {
  // The memory that its texts and their outlines take.
  [[nodiscard]] std::size_t size_bytes() const;

  std::shared_ptr<const void> source;  // keeps the earlier stage alive
  SharedModel model;
  const workers::Tuning* tuning = nullptr;
  const config::Preset* preset = nullptr;      // in `tuning`; none for a view, whose body has the fields already
  std::optional<Recognizer::Reading> as_sent;  // none for a view
  std::string own_text;                        // a translation, a view, or a body with its model's fields
  std::optional<Recognizer::Reading> own;
  workers::Request request;
};

// How the client wants its reply. It outlasts the request's texts.
struct ReplyForm {
  Route route = chat_route;
  std::string model;  // the name that was asked for
  Purpose purpose = Purpose::reply;
  bool streams = false;
  bool wants_several = false;
  bool wants_progress = false;
  bool is_stored = false;
  std::size_t size_bytes = 0;  // of what the writer keeps of the request
  std::unique_ptr<ReplyWriter> writer;
  std::shared_ptr<const Reply> begun;  // what a front's client has of it
};

// What slots and snapshots are kept apart by.
[[nodiscard]] Key scope_of(const Hasher& hasher, std::string_view tenant, std::string_view model,
                           json::Value request = {});

// Its calls throw Error. They read the store, and may be repeated if that throws.
struct RequestParser {
  // `shared` is null unless replicas share stored responses. It must outlive the writer. `model_name` is
  // set as soon as it is known, so that a refusal has it too. `model` replaces the one that the request names.
  [[nodiscard]] std::pair<std::shared_ptr<Parsed>, ReplyForm> parse(const std::shared_ptr<Received>& received,
                                                                    SharedResponses* shared, std::string& model_name,
                                                                    SharedModel model = nullptr) const;
  // Makes a translation the request's body, with the fields of its model and its preset. True if those changed it.
  bool take_translation(Parsed& parsed, std::string chat_body) const;
  // The same request with another chat body in place of its own.
  [[nodiscard]] std::shared_ptr<Parsed> view(const std::shared_ptr<Parsed>& parsed, std::string chat_body) const;
  // A refused chat, without the old items that may be the cause. Null if it has none.
  [[nodiscard]] std::shared_ptr<Parsed> mended(const std::shared_ptr<Parsed>& parsed, std::string_view culprit) const;
  [[nodiscard]] std::shared_ptr<workers::Conversation> key(const std::shared_ptr<Parsed>& parsed) const;

  const Settings& settings;
  const Hasher& hasher;
  Recognizer& recognizer;
  router::Index& index;
  const Fleet& fleet;
  const ResponseStore& responses;
};

}  // namespace warmline::proxy
