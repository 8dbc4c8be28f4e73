#include "proxy/request/reranker.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/format.h>

#include "base/error.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"
#include "workers/calls/http_client.hpp"

namespace warmline::proxy {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t batch_size = 64;
// A query and a passage must fit one batch of a small model, often 512 tokens, or the whole call is refused.
constexpr std::size_t most_query_bytes = 400;
constexpr std::size_t most_passage_bytes = 600;

// The start and the end of a text that is too long. Escaping mends a character that was cut in two.
std::string clipped(std::string_view escaped, std::size_t most) {
  std::string text = json::unescape(escaped);
  if (text.size() > most) text.replace(most / 2, text.size() - most, " ");
  return json::quote(text);
}

class RerankCalls {
 public:
  RerankCalls(const config::Reranker& settings, config::Duration connect_timeout, std::function<bool()> cancelled)
      : settings_(settings), connect_timeout_(connect_timeout), cancelled_(std::move(cancelled)) {}

  std::vector<double> score(std::string_view query, paging::Passages passages) {
    if (!deadline_) deadline_ = Clock::now() + settings_.timeout;
    std::vector<double> scores(passages.size(), NAN);  // one that is never answered fails the turn's scoring
    for (std::size_t first = 0; first < passages.size(); first += batch_size) {
      const std::size_t count = std::min(batch_size, passages.size() - first);
      const std::string reply = post(request(query, passages.subspan(first, count)));
      const json::Outline outline = json::Outline::lenient(reply);
      for (const json::Value result : outline["results"]) {
        const std::size_t index = result["index"].count().value_or(count);
        if (index < count) scores[first + index] = result["relevance_score"].number().value_or(NAN);
      }
    }
    return scores;
  }

 private:
  [[nodiscard]] std::string request(std::string_view query, paging::Passages passages) const {
    json::Array documents;
    for (const std::string_view passage : passages) documents.raw(clipped(passage, most_passage_bytes));
    json::Object body;
    if (!settings_.model.empty()) body.text("model", settings_.model);
    body.raw("query", clipped(query, most_query_bytes)).raw("documents", documents.str());
    return body.number("top_n", passages.size()).str();
  }

  // Causes are told to clients, so they name neither the reranker's address nor its words.
  [[nodiscard]] std::string post(std::string_view body) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline_ - Clock::now());
    if (left.count() <= 0) throw paging::ScorerError("it timed out");
    workers::HttpReply reply;
    try {
      if (!http_) http_.emplace(workers::Peer(settings_.url, settings_.api_key, settings_.ca_file), connect_timeout_);
      reply = http_->post("/v1/rerank", body, {left, cancelled_});
    } catch (const Error& error) {
      if (error.fault() == Fault::cancelled) throw;
      throw paging::ScorerError(error.fault() == Fault::silent ? "it timed out" : "it is unreachable");
    } catch (const std::runtime_error&) {
      throw paging::ScorerError("its ca_file cannot be loaded");
    }
    if (reply.status != 200) throw paging::ScorerError(fmt::format("it answered {}", reply.status));
    return std::move(reply.body);
  }

  const config::Reranker& settings_;
  config::Duration connect_timeout_;
  std::optional<workers::HttpClient> http_;  // made for the first call, since it may have to load certificates
  std::function<bool()> cancelled_;
  std::optional<Clock::time_point> deadline_;
};

}  // namespace

paging::Reranker make_reranker(const config::Reranker& settings, config::Duration connect_timeout,
                               std::function<bool()> cancelled) {
  const auto calls = std::make_shared<RerankCalls>(settings, connect_timeout, std::move(cancelled));
  return [calls](std::string_view query, paging::Passages passages) { return calls->score(query, passages); };
}

}  // namespace warmline::proxy
