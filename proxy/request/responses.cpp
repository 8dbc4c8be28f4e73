#include "proxy/request/responses.hpp"

#include "base/clock.hpp"
#include "proxy/request/hosted_tools.hpp"
#include "transcript/dialects/responses/writer.hpp"

namespace warmline::proxy {

void read_responses(const RequestParser& parser, SharedResponses* shared, http::Budget::Share& share, Parsed& parsed,
                    ReplyForm& form) {
  const ResponseStore& store = parser.responses;
  workers::Request& request = parsed.request;
  StoredResponses stored(store, request.caller.tenant, shared, &share);
  const json::Value previous = request.sent["previous_response_id"];
  const std::vector<json::Value> earlier = stored.items_up_to(previous);
  ResponsesRequest translated = translate_responses(
      request.sent, earlier, stored.outputs_of(referenced_responses(request.sent)), parsed.model->abilities().options);
  stored.keep_fetched(*parsed.model);
  log_left_out(translated.left_out_tools);
  form.size_bytes = translated.echo.size() + (translated.store ? translated.input_items.size() : 0);
  form.is_stored = translated.store;
  ResponseDone keep;
  if (translated.store) {
    if (form.route.generates()) stored.require_room();
    keep = [&store, shared, model = parsed.model, tenant = request.caller.tenant,
            previous_id = std::string(previous.escaped()),
            items = std::move(translated.input_items)](std::string_view id, std::string_view response) {
      StoredResponses(store, tenant, shared).put(*model, id, previous_id, items, response);
    };
  }
  form.writer =
      responses_writer(translated, request.caller.id, static_cast<std::int64_t>(unix_now().count()), std::move(keep));
  parsed.own_text = std::move(translated.chat_body);
  request.loaded_tools = std::move(translated.loaded_tools);
}

}  // namespace warmline::proxy
