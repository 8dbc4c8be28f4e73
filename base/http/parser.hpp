#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "base/http/message.hpp"

namespace warmline::http {

// Beast's HTTP/1.1 parser for one message, kept out of headers. It does no I/O.
class Parser {
 public:
  static std::unique_ptr<Parser> for_request(std::size_t header_limit);
  static std::unique_ptr<Parser> for_response();

  Parser() = default;
  Parser(const Parser&) = delete;
  Parser& operator=(const Parser&) = delete;
  Parser(Parser&&) = delete;
  Parser& operator=(Parser&&) = delete;
  virtual ~Parser() = default;

  // Returns how many bytes it took; the rest must be offered again. It stops after the head, and later calls append
  // to `body`. Throws Error (400 or 431), also for framing that two parsers could read differently.
  virtual std::size_t feed(std::string_view bytes, std::string& body) = 0;
  // The peer has closed. True if that ends the message.
  virtual bool close() = 0;

  [[nodiscard]] virtual bool has_head() const = 0;
  [[nodiscard]] virtual bool done() const = 0;

  Head head;
};

std::string_view reason_phrase(int status);

}  // namespace warmline::http
