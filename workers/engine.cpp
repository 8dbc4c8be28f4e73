#include "workers/engine.hpp"

#include "transcript/dialects/chat_writer.hpp"
#include "transcript/json/text.hpp"

namespace warmline::workers {

std::optional<std::string> Services::with_own_ids(const Request& request, const Rope& body) const {
  const Key own = partition(request).key;
  if (!own || !has_media_ids(request.body)) return std::nullopt;
  return with_own_media_ids(body.str(), replicas.salter, own);
}

void Engine::start_worker(router::WorkerShape shape, Key instance, std::vector<router::Frontier> frontiers) {
  shape.context = profile_.context;
  shape.prefills_ahead = profile_.preparation >= Preparation::described;
  shape.place = place_;
  start_ = endpoint->start(shape, instance, std::move(frontiers));
}

std::string Engine::pass(const Request& request, const Cancelled& cancelled) const {
  const config::Timeouts& timeouts = services.settings->timeouts;
  BodyEdits edits;
  edits.set("model", json::quote(profile_.model));
  const Rope body = worker_body(request.body, edits);
  HttpReply reply =
      endpoint->http(timeouts).post(request.path, services.with_own_ids(request, body).value_or(body.str()),
                                    {timeouts.worker_first_token, cancelled});
  // A rendered prompt has llama-server's media marker, which names its process and is not for clients.
  const std::string& marker = profile_.process;
  for (std::size_t at = 0; marker.starts_with('<') && (at = reply.body.find(marker, at)) != std::string::npos;)
    reply.body.replace(at, marker.size(), "<__media__>");
  if (reply.status == 200) return std::move(reply.body);
  // These routes do nothing but read the request.
  throw worker_error(reply.status == 500 ? 400 : reply.status, reply.body);
}

HttpReply Engine::ask_server(const HttpClient& http, std::string_view route) const {
  return endpoint->server->recent(endpoint->config.api_key + std::string(route), endpoint->id,
                                  services.settings->timeouts.health_interval,
                                  [&] { return http.get(route, services.for_check()); });
}

void wake(const Services& services, const Endpoint& endpoint, const Cancelled& cancelled) {
  const config::Timeouts& timeouts = services.settings->timeouts;
  // An older router answers 500 while it is loading or unloading another model.
  constexpr int most_tries = 5;
  HttpReply reply;
  for (int tries = 0; tries < most_tries && (tries == 0 || reply.status == 500); ++tries) {
    pause(tries * std::chrono::milliseconds(200));
    reply = endpoint.http(timeouts).get(endpoint.waking_route(), {timeouts.queue, cancelled});
  }
  if (reply.status == 200) return;
  throw Error(Fault::declined, 503, "model_load_failed",
              std::string("the worker did not load the model: ") + worker_error(reply.status, reply.body).what());
}

}  // namespace warmline::workers
