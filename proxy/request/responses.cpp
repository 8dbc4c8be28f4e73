#include "proxy/request/responses.hpp"

#include "base/clock.hpp"
#include "proxy/request/hosted_tools.hpp"
#include "proxy/request/outline_cost.hpp"
#include "proxy/request/prompt_settings.hpp"
#include "transcript/dialects/responses/echo.hpp"
#include "transcript/dialects/responses/writer.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::proxy {
namespace {

std::int64_t unix_seconds() { return static_cast<std::int64_t>(unix_now().count()); }

// A stored response has to outlast its WebSocket, so it gets the items that only the socket holds.
std::string with_earlier_items(const std::vector<json::Value>& earlier, std::string_view own_items) {
  json::Array items;
  for (const json::Value item : earlier) items.raw(item.raw());
  if (own_items != "[]") items.raw(own_items.substr(1, own_items.size() - 2));
  return items.str();
}

ResponseDone keeping(const ResponseStore& store, SharedResponses* shared, SocketResponses* socket, const Parsed& parsed,
                     bool is_stored, std::string previous_id, std::string input_items) {
  if (!is_stored && socket == nullptr) return {};
  return [&store, shared, socket, is_stored, model = parsed.model, tenant = parsed.request.caller.tenant,
          previous = std::move(previous_id),
          items = std::move(input_items)](std::string_view id, std::string_view response) {
    if (!is_stored) return socket->put(id, previous, items, response);
    StoredResponses(store, tenant, shared).put(*model, id, previous, items, response);
    if (socket != nullptr) socket->note_stored();
  };
}

}  // namespace

void read_responses(const RequestParser& parser, SharedResponses* shared, Received& received, Parsed& parsed,
                    ReplyForm& form) {
  workers::Request& request = parsed.request;
  const ResponsesWay way{.compacts = form.route.name == "compact",
                         .over_socket = received.socket != nullptr,
                         .is_open_responses = received.is_open_responses};
  StoredResponses stored(parser.responses, request.caller.tenant, shared, &received.share);
  stored.include(received.socket);
  json::Value sent = request.sent;
  std::string previous_id(sent["previous_response_id"].escaped());
  const std::vector<json::Value> earlier = stored.items_up_to(sent["previous_response_id"]);
  const bool follows_socket = stored.has_read_from_socket();

  router::Index::Scope records(parser.index, request.caller.tenant, parsed.model->name(), unix_now());
  PromptSettings settings(records, parser.hasher, sent, earlier, stored.latest());
  std::optional<json::Document> completed;
  if (std::optional<std::string> body = asks_for_compaction(sent, way) ? settings.completed_request() : std::nullopt) {
    received.share.grow_by(body->size() + outline_bytes(*body));
    if (const json::Value root = completed.emplace(std::move(*body)).root()) sent = root;
  }
  ResponsesRequest translated = translate_responses(sent, earlier, stored.outputs_of(referenced_responses(sent)),
                                                    parsed.model->abilities().options, way);
  if (completed) translated.echo = translation::echoed_members(request.sent);
  stored.keep_fetched(*parsed.model);
  log_left_out(translated.left_out_tools);
  if (translated.store && form.route.generates()) stored.require_room();
  if (translated.purpose == Purpose::reply && form.route.generates()) settings.remember();
  if (translated.store && follows_socket) {
    translated.input_items = with_earlier_items(earlier, translated.input_items);
    previous_id.clear();
  }
  request.thinking_budget = translated.thinking_budget;
  if (parser.take_translation(parsed, std::move(translated.chat_body)) && translated.purpose == Purpose::reply)
    translated.echo = translation::with_served_sampling(translated.echo, request.body);

  form.size_bytes = translated.echo.size() + (translated.store || way.over_socket ? translated.input_items.size() : 0);
  form.is_stored = translated.store;
  if (form.route.generates()) form.purpose = translated.purpose;
  ResponseDone keep = keeping(parser.responses, shared, received.socket, parsed, translated.store,
                              std::move(previous_id), std::move(translated.input_items));
  form.writer = responses_writer(translated, request.caller.id, unix_seconds(), std::move(keep), unix_seconds);
  request.loaded_tools = std::move(translated.loaded_tools);
}

}  // namespace warmline::proxy
