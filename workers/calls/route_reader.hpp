#pragma once

#include <map>
#include <string_view>

#include "transcript/json/document.hpp"
#include "workers/calls/http_client.hpp"

namespace warmline::workers {

inline constexpr std::string_view models_route = "/v1/models";

// A value in the JSON that a GET route answers with.
struct Reading {
  std::string_view route;  // empty: the engine has no such thing
  std::string_view path;   // members, joined by dots. An array stands for its first element
};

// What a worker's GET routes answer at one moment. Each is asked at most once. Calls block, and throw Error.
class RouteReader {
 public:
  using Get = std::function<HttpReply(std::string_view route)>;

  explicit RouteReader(Get get) : get_(std::move(get)) {}
  RouteReader(const HttpClient& http, CallOptions options)
      : get_([&http, options = std::move(options)](std::string_view route) { return http.get(route, options); }) {}

  int status(std::string_view route) { return answer(route).status; }
  void require(std::string_view route) { body_of({status(route)}, route); }

  // Missing unless the route answers 200.
  json::Value read(Reading reading) {
    if (reading.route.empty() || status(reading.route) != 200) return {};
    json::Value value = answer(reading.route).body.root();
    for (std::string_view path = reading.path; !path.empty();) {
      const std::size_t end = std::min(path.find('.'), path.size());
      value = (value.is_array() ? value.first() : value)[path.substr(0, end)];
      path.remove_prefix(std::min(end + 1, path.size()));
    }
    return value;
  }

  std::string_view owner() { return read({models_route, "data.owned_by"}).escaped(); }

 private:
  struct Answer {
    explicit Answer(HttpReply reply) : status(reply.status), body(std::move(reply.body)) {}
    int status;
    json::Document body;
  };

  const Answer& answer(std::string_view route) {
    const auto found = answers_.find(route);
    return (found != answers_.end() ? found : answers_.try_emplace(route, get_(route)).first)->second;
  }

  Get get_;
  std::map<std::string_view, Answer> answers_;
};

}  // namespace warmline::workers
