// Responses over a WebSocket. Each event of the client is served as if it were a POST with the handshake's headers.
#pragma once

#include <functional>

#include "proxy/http/web_socket.hpp"
#include "proxy/request/socket_responses.hpp"

namespace warmline::proxy {

// As an http::Handler, for the events of a WebSocket.
struct EventHandler {
  std::function<http::Task<>(http::Exchange&, SocketResponses&)> serve;
  std::function<http::Response(const http::Exchange&, const Error&)> refuse;
};

// Serves one event after the other, until the client leaves, the server winds down or the socket's hour is over.
http::Task<> serve_responses(http::WebSocket& socket, http::Exchange& handshake, const EventHandler& handler,
                             const Settings& settings);

}  // namespace warmline::proxy
