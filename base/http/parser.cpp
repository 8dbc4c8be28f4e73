#include "base/http/parser.hpp"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>

#include "base/ascii.hpp"
#include "base/error.hpp"

namespace warmline::http {
namespace {

namespace beast = boost::beast;
using beast::error_code;
using beast::string_view;

constexpr std::size_t response_header_limit = std::size_t{256} * 1024;

template <bool IsRequest>
class BeastParser final : public Parser, beast::http::basic_parser<IsRequest> {
 public:
  explicit BeastParser(std::size_t limit) : limit_(limit) {
    this->header_limit(static_cast<std::uint32_t>(limit));
    this->body_limit(~std::uint64_t{0});
    head.fields.reserve(8);
  }

  std::size_t feed(std::string_view bytes, std::string& body) override {
    body_ = &body;
    const bool in_head = !has_head();
    std::size_t taken = 0;
    // Some clients end a body with a line break that its length does not count.
    if (head.method.empty() && IsRequest) taken = std::min(bytes.find_first_not_of("\r\n"), bytes.size());
    error_code error;
    while (!error && taken < bytes.size() && !done() && in_head != has_head()) {
      taken += this->put(boost::asio::buffer(bytes.substr(taken)), error);
    }
    const bool starved = error == beast::http::error::need_more;
    if (in_head) head_bytes_ += taken;
    const std::size_t pending = (in_head ? head_bytes_ : 0) + (starved ? bytes.size() - taken : 0);
    if (error == beast::http::error::header_limit || pending > limit_) {
      throw Error(431, "headers_too_large", "the headers are larger than " + std::to_string(limit_) + " bytes");
    }
    if (error && !starved) throw Error(400, "invalid_http", "the message is not valid HTTP: " + error.message());
    if (in_head && has_head()) finish_head();
    return taken;
  }

  bool close() override {
    error_code error;
    if (!has_head()) return false;
    this->put_eof(error);
    return !error;
  }

  [[nodiscard]] bool has_head() const override { return this->is_header_done(); }
  [[nodiscard]] bool done() const override { return this->is_done(); }

 private:
  void finish_head() {
    head.keep_alive = this->keep_alive();
    if (const auto length = this->content_length()) head.content_length = *length;
    std::size_t framings = 0;
    for (const auto& [name, value] : head.fields) {
      if (name == "content-length" || name == "transfer-encoding") ++framings;
      if (name == "transfer-encoding" && (lowercase(value) != "chunked" || head.old_version)) framings += 2;
    }
    if (framings > 1) {
      throw Error(400, "invalid_http",
                  "the framing is ambiguous: send one Content-Length, or Transfer-Encoding: chunked");
    }
  }

  void on_request_impl(beast::http::verb, string_view method, string_view target, int version, error_code&) override {
    head.method = method;
    head.target = target;
    head.old_version = version < 11;
  }

  void on_response_impl(int status, string_view, int version, error_code&) override {
    head.status = status;
    head.old_version = version < 11;
  }

  void on_field_impl(beast::http::field, string_view name, string_view value, error_code&) override {
    if (!has_head()) head.fields.emplace_back(lowercase(name), value);  // trailers are dropped
  }

  // Newer Boost releases report trailers here. Older ones have no such function to override.
#if BOOST_VERSION >= 109000
  void on_trailer_field_impl(beast::http::field, string_view, string_view, error_code&) override {}
#endif

  std::size_t on_body_impl(string_view bytes, error_code&) override {
    body_->append(bytes);
    return bytes.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t, string_view bytes, error_code& error) override {
    return on_body_impl(bytes, error);
  }
  void on_header_impl(error_code&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, error_code&) override {}
  void on_chunk_header_impl(std::uint64_t, string_view, error_code&) override {}
  void on_finish_impl(error_code&) override {}

  std::size_t limit_;
  std::size_t head_bytes_ = 0;
  std::string* body_ = nullptr;
};

}  // namespace

std::unique_ptr<Parser> Parser::for_request(std::size_t header_limit) {
  return std::make_unique<BeastParser<true>>(header_limit);
}
std::unique_ptr<Parser> Parser::for_response() { return std::make_unique<BeastParser<false>>(response_header_limit); }

std::string_view reason_phrase(int status) {
  return beast::http::obsolete_reason(beast::http::int_to_status(static_cast<unsigned>(status)));
}

}  // namespace warmline::http
