#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/http/message.hpp"
#include "config/config.hpp"
#include "router/fleet.hpp"
#include "router/history/history.hpp"
#include "router/history/raw_history.hpp"
#include "router/store/index.hpp"
#include "transcript/stream/resumed_reply.hpp"

// The stages of a request that an engine sees. Each is made from the one before, and keeps that alive.
namespace warmline::workers {

class Engine;

// What a front knows a conversation by. Its host keeps these, and gives the conversation only to that owner.
struct FrontKeys {
  Key owner;    // a secret of the front and its replicas
  Key request;  // the latest
  Key opening;  // the first

  [[nodiscard]] std::string hex() const { return owner.hex() + request.hex() + opening.hex(); }
  // All none unless it is such a text.
  [[nodiscard]] static FrontKeys from_hex(std::string_view hex);
};

// Who sent a request.
struct Caller {
  std::string id;  // of the request
  std::string tenant;
  std::string user_agent;
  std::string paging;  // its wish, as in the header
  bool is_front = false;
  bool continues_reply = false;  // in its dialect, the model finishes a last assistant message
  std::string cache_group;       // as a front names it
  FrontKeys front_keys;
  const config::Tenant* key = nullptr;  // the entry of its API key, which lives as long as the process
  config::Priority priority = config::Priority::normal;
  http::Fields trace_headers;  // for every worker that serves it
};

// A parsed request, in the form that a worker takes. It holds views of its text.
struct Request {
  Caller caller;
  std::string_view path;  // at the worker
  json::Value sent;       // as the client wrote it
  json::Value body;
  std::optional<Transcript> transcript;  // of a chat
  bool has_raw_prompt = false;
  json::Value prompt;      // the raw prompt, unless there are several
  bool is_infill = false;  // only the engine can make its prompt
  std::string loaded_tools;
  std::optional<std::size_t> thinking_budget;
  bool streams = false;
  bool names_stop = false;     // the client is told which stop sequence ended the reply
  bool wants_several = false;  // the engine would spread it over slots of its own choice

  [[nodiscard]] bool has_tools() const { return !body["tools"].empty() || !loaded_tools.empty(); }
  // One raw prompt, or an infill.
  [[nodiscard]] bool has_raw_text() const { return prompt || is_infill; }
  // The part of that which its next version is likely to start with.
  [[nodiscard]] std::string raw_text() const;
  [[nodiscard]] bool refuses_cache() const { return body["cache_prompt"].raw() == "false"; }
};

// A request with its keys. Only a chat has a history, and not even that where the workers do the keying.
struct Conversation {
  Conversation(std::shared_ptr<const Request> parsed, Key its_scope) : request(std::move(parsed)), scope(its_scope) {}
  // For one raw prompt or an infill, whose text is looked up in the index.
  Conversation(std::shared_ptr<const Request> parsed, Key its_scope, std::shared_ptr<router::Index::Scope> index,
               const Hasher& hasher);
  // Matches the keys against the index.
  Conversation(std::shared_ptr<const Request> parsed, Key its_scope, Canonical keys,
               std::shared_ptr<router::Index::Scope> index, const Hasher& hasher, router::History::Policy how,
               bool continues_live);

  // The same, as under `continuation: faithful`.
  [[nodiscard]] std::shared_ptr<Conversation> faithful(const Hasher& hasher) const;

  // The same, with its replies and reminders as the client sends them.
  [[nodiscard]] std::shared_ptr<Conversation> without_hidden_text(const Hasher& hasher) const;
  [[nodiscard]] bool has_hidden_text() const {
    return history && ((policy.keep_sampled && history->last_generated()) || history->has_kept_text());
  }
  // Equal for a request that is sent again.
  [[nodiscard]] Key identity(const Hasher& hasher) const;

  const std::shared_ptr<const Request> request;
  const Key scope;  // tenant, model, adapters and the client's salt
  const Canonical canonical;
  const std::shared_ptr<router::Index::Scope> records;
  const router::History::Policy policy{.keep_sampled = false};
  const bool live = false;  // its workers continue sampled text
  std::optional<router::History> history;
  std::optional<router::RawHistory> raw;  // in its place, for one raw prompt or an infill
};

// What an engine has worked out about a prompt, for its own sessions.
struct Composition {
  Composition() = default;
  Composition(const Composition&) = default;
  Composition(Composition&&) = default;
  Composition& operator=(const Composition&) = default;
  Composition& operator=(Composition&&) = default;
  virtual ~Composition() = default;

  [[nodiscard]] virtual std::size_t size_bytes() const = 0;

  Resumption resumption;  // of the submission's begun reply
};

// A conversation with all that the router and a session need to know of it.
struct Submission {
  std::shared_ptr<Conversation> conversation;
  router::RouteRequest route;
  std::shared_ptr<const Composition> composition;  // if an engine knows its tokens
  std::shared_ptr<const Engine> prefiller;         // if its turn is split
  bool renders_plainly = false;                    // its splice was refused
  bool dropped_hidden_text = false;
  bool home_is_lost = false;           // the engine that gave its last reply is down, or has restarted
  FrontKeys front_keys;                // for a host
  std::shared_ptr<const Reply> begun;  // what the client has of a reply whose worker was lost
};

}  // namespace warmline::workers
