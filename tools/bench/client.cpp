#include "tools/bench/client.hpp"

#include <fmt/format.h>

#include "base/clock.hpp"
#include "config/load.hpp"
#include "tools/bench/curl_connection.hpp"
#include "tools/format.hpp"
#include "transcript/stream/sse.hpp"
#include "workers/calls/http_client.hpp"

namespace warmline::bench {
namespace {

constexpr auto connect_timeout = std::chrono::seconds(10);
constexpr std::size_t kept_bytes = 4096;  // of a body, for the sake of an error in it
constexpr std::size_t shown_bytes = 300;

std::string message_in(json::Value body) {
  for (const json::Value message : {body["error"]["message"], body["error"], body["message"], body["detail"]}) {
    if (message.is_string()) return message.text().substr(0, shown_bytes);
  }
  return {};
}

std::string refusal(int status, std::string_view body) {
  const std::string message = message_in(json::Outline::lenient(body).root());
  std::string text = fmt::format("HTTP {}{}{}", status, message.empty() ? "" : ": ", message);
  if (status == 401 || status == 403) text += " (give the key with --api-key or $WARMLINE_API_KEY)";
  return text;
}

// One response, as it arrives.
class Stream {
 public:
  explicit Stream(Reply& reply) : reply_(reply) {}

  void feed(std::string_view bytes) {
    start_ += bytes.substr(0, kept_bytes - start_.size());
    events_.feed(bytes);
    while (const std::optional<Event> event = events_.next()) {
      const json::Outline chunk = json::Outline::lenient(event->data);
      if (chunk["error"]) error_ = "the stream failed: " + message_in(chunk.root());
      if (reply_.absorb(chunk.root()) && !first_token_s_) first_token_s_ = watch_.seconds();
    }
  }

  [[nodiscard]] Sample end(int status) const {
    if (status != 200) return {.error = refusal(status, start_)};
    if (!error_.empty()) return {.error = error_};
    if (!first_token_s_) return {.error = "the answer is not a stream of chat completion chunks"};
    if (reply_.finish_reason.empty()) return {.error = "the stream ended before the reply did"};
    return {.first_token_s = *first_token_s_, .total_s = watch_.seconds(), .usage = reply_.usage};
  }

 private:
  Reply& reply_;
  Stopwatch watch_;
  EventReader events_;
  std::string start_;
  std::string error_;
  std::optional<double> first_token_s_;
};

}  // namespace

std::string first_model(const Target& target) {
  workers::HttpReply reply;
  try {
    const workers::Peer server(config::parse_url(target.url), target.api_key, target.ca_file);
    reply = workers::HttpClient(server, connect_timeout).get("/v1/models", {});
  } catch (const Error& error) {
    throw std::runtime_error(fmt::format("no answer to {}", error.what()));
  }
  const std::string name = json::Outline::lenient(reply.body)["data"].first()["id"].text();
  if (reply.status == 200 && !name.empty()) return name;
  const std::string cause = reply.status == 200 ? "the list is empty" : refusal(reply.status, reply.body);
  const bool locked = reply.status == 401 || reply.status == 403;
  throw std::runtime_error(fmt::format("{}/v1/models gave no model: {}{}", target.url, cli::printable(cause),
                                       locked ? "" : "; check --url, or name one with --model"));
}

Client::Client(const Target& target) : target_(target), connection_(std::make_unique<curl::Connection>()) {}
Client::~Client() = default;

Sample Client::ask(const std::string& body, const std::string& conversation, Reply& reply) {
  std::vector<std::string> more;
  if (!target_.conversation_header.empty()) more.push_back(target_.conversation_header + ": " + conversation);
  const curl::Headers headers(target_.api_key, more);
  Stream stream(reply);
  try {
    return stream.end(connection_->perform({.method = "POST",
                                            .url = target_.url + "/v1/chat/completions",
                                            .json = body,
                                            .headers = headers,
                                            .ca_file = target_.ca_file,
                                            .connect_timeout = connect_timeout,
                                            .timeout = target_.timeout,
                                            .received = [&](std::string_view bytes) { stream.feed(bytes); }}));
  } catch (const Error& error) {
    return {.error = fmt::format("no answer to {}", error.what())};
  }
}

}  // namespace warmline::bench
