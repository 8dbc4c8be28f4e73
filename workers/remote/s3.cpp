#include <array>
#include <mutex>

#include <boost/url/encode.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>
#include <curl/curl.h>
#include <fmt/format.h>

#include "workers/remote/s3_answers.hpp"

// Objects in a bucket. libcurl signs the requests. Before its version 8.3 it signs a query as it stands, so parameters
// are sorted and escaped here, as the signature wants them.
namespace warmline::workers::remote {
namespace {

constexpr std::uint64_t largest_xml = std::uint64_t{8} << 20U;
constexpr long connect_s = 5;
constexpr long stall_s = 30;
constexpr long buffer_bytes = 512L << 10U;

using Connection = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;

struct Exchange {
  const char* method = "GET";
  std::string target;
  const Objects::Flag& abandoned;
  std::string_view sent;
  std::optional<Range> range;

  CURL* easy = nullptr;
  std::size_t sent_bytes = 0;
  long status = 0;
  std::string answer;
};

std::size_t give_body(char* to, std::size_t /*always one*/, std::size_t room, void* data) noexcept {
  Exchange& exchange = *static_cast<Exchange*>(data);
  const std::size_t bytes = exchange.sent.copy(to, room, exchange.sent_bytes);
  exchange.sent_bytes += bytes;
  return bytes;
}

// libcurl starts over when a connection that it kept turns out to be closed.
int rewind_body(void* data, curl_off_t offset, int /*from the start*/) noexcept {
  Exchange& exchange = *static_cast<Exchange*>(data);
  exchange.sent_bytes = std::min(static_cast<std::size_t>(offset), exchange.sent.size());
  return CURL_SEEKFUNC_OK;
}

std::size_t take_body(char* from, std::size_t /*always one*/, std::size_t size, void* data) noexcept {
  Exchange& exchange = *static_cast<Exchange*>(data);
  const std::uint64_t most = std::max(largest_xml, exchange.range.value_or(Range()).size);
  if (exchange.answer.size() + size > most) return 0;
  if (curl_off_t length = 0; exchange.answer.empty() &&
                             curl_easy_getinfo(exchange.easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length) == CURLE_OK)
    exchange.answer.reserve(std::clamp<curl_off_t>(length, 0, static_cast<curl_off_t>(most)));
  exchange.answer.append(from, size);
  return size;
}

int stop_if_abandoned(void* data, curl_off_t, curl_off_t, curl_off_t, curl_off_t) noexcept {
  return static_cast<Exchange*>(data)->abandoned ? 1 : 0;
}

Failure failure_of(const Exchange& exchange) {
  const std::string code = error_code_in(exchange.answer);
  const long status = exchange.status;
  const bool may_pass = (status >= 500 && status != 501 && status != 507) || status == 429 || status == 408 ||
                        status == 409 || code == "RequestTimeout";
  const bool is_elsewhere = status / 100 == 3 || code == "AuthorizationHeaderMalformed";
  return {may_pass ? Failure::Kind::busy : Failure::Kind::refused,
          fmt::format("S3 answered a {} with {} {}{}", exchange.method, status, code,
                      is_elsewhere ? ": check AWS_REGION" : "")};
}

bool is_missing(const Exchange& exchange) {
  return exchange.status == 404 && error_code_in(exchange.answer) != "NoSuchBucket";
}

class S3 final : public Objects {
 public:
  S3(config::S3Access access, const std::string& prefix)
      : access_(std::move(access)), prefix_(prefix.empty() ? "" : prefix + "/") {
    // What is sent is sealed, so a change to it shows without a hash in the signature.
    headers_.reset(curl_slist_append(nullptr, "x-amz-content-sha256: UNSIGNED-PAYLOAD"));
    if (!access_.session_token.empty())
      curl_slist_append(headers_.get(), ("x-amz-security-token: " + access_.session_token).c_str());
  }

  void put(const std::string& name, std::string_view bytes, const Flag& abandoned) override {
    Exchange exchange{"PUT", prefix_ + name, abandoned, bytes};
    perform(exchange);
    if (exchange.status / 100 != 2) throw failure_of(exchange);
  }

  std::optional<std::string> get(const std::string& name, Range range, const Flag& abandoned) override {
    Exchange exchange{"GET", prefix_ + name, abandoned, {}, range};
    perform(exchange);
    if (is_missing(exchange)) return std::nullopt;
    if (exchange.status == 416) return "";
    if (exchange.status == 200) exchange.answer.erase(0, range.offset);  // the whole object
    if (exchange.status / 100 != 2) throw failure_of(exchange);
    exchange.answer.resize(std::min<std::uint64_t>(exchange.answer.size(), range.size));
    return std::move(exchange.answer);
  }

  Page list(const std::string& folder, const std::string& page, const Flag& abandoned) override {
    const auto escaped = [](const std::string& text) {
      return boost::urls::encode(text, boost::urls::unreserved_chars);
    };
    const std::string after = page.empty() ? "" : fmt::format("continuation-token={}&", escaped(page));
    Exchange exchange{"GET", fmt::format("?{}list-type=2&prefix={}", after, escaped(prefix_ + folder)), abandoned};
    perform(exchange);
    if (exchange.status != 200) throw failure_of(exchange);
    std::optional<Page> found = read_listing(exchange.answer);
    if (!found || (!page.empty() && found->next == page))
      throw Failure(Failure::Kind::refused, "S3 answered with a listing that cannot be read");
    std::erase_if(found->objects, [&](const Object& object) {
      return !object.name.starts_with(prefix_ + folder) || object.name.ends_with('/');
    });
    for (Object& object : found->objects) object.name.erase(0, prefix_.size());
    return std::move(*found);
  }

  void erase(const std::string& name, const Flag& abandoned) override {
    Exchange exchange{"DELETE", prefix_ + name, abandoned};
    perform(exchange);
    if (exchange.status / 100 != 2 && !is_missing(exchange)) throw failure_of(exchange);
  }

 private:
  Connection take_connection() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return {curl_easy_init(), curl_easy_cleanup};
    Connection connection = std::move(idle_.back());
    idle_.pop_back();
    return connection;
  }

  void set_up(CURL* easy) const {
    curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "warmline");
    curl_easy_setopt(easy, CURLOPT_AWS_SIGV4, fmt::format("aws:amz:{}:s3", access_.region).c_str());
    curl_easy_setopt(easy, CURLOPT_USERNAME, access_.key_id.c_str());
    curl_easy_setopt(easy, CURLOPT_PASSWORD, access_.secret_key.c_str());
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, headers_.get());
    if (!access_.ca_file.empty()) curl_easy_setopt(easy, CURLOPT_CAINFO, access_.ca_file.c_str());
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, connect_s);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1024L);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, stall_s);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, buffer_bytes);
    curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, buffer_bytes);
    curl_easy_setopt(easy, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, give_body);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, rewind_body);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, take_body);
    curl_easy_setopt(easy, CURLOPT_XFERINFOFUNCTION, stop_if_abandoned);
  }

  void perform(Exchange& exchange) {
    Connection connection = take_connection();
    CURL* easy = exchange.easy = connection.get();
    if (easy == nullptr) throw Failure(Failure::Kind::busy, "libcurl cannot start a request");
    set_up(easy);
    for (const CURLoption option : {CURLOPT_READDATA, CURLOPT_SEEKDATA, CURLOPT_WRITEDATA, CURLOPT_XFERINFODATA})
      curl_easy_setopt(easy, option, &exchange);
    curl_easy_setopt(easy, CURLOPT_URL, fmt::format("{}/{}", access_.bucket_url, exchange.target).c_str());
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, exchange.method);
    if (!exchange.sent.empty()) {
      curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
      curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(exchange.sent.size()));
    }
    if (const std::optional<Range> range = exchange.range)
      curl_easy_setopt(easy, CURLOPT_RANGE,
                       fmt::format("{}-{}", range->offset, range->offset + range->size - 1).c_str());
    const CURLcode code = curl_easy_perform(easy);
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &exchange.status);
    if (code == CURLE_WRITE_ERROR) throw Failure(Failure::Kind::refused, "S3 sent more than was asked for");
    // A server may hang up as soon as it has refused an upload.
    if (code != CURLE_OK && exchange.status < 300)
      throw Failure(Failure::Kind::unreachable, fmt::format("{}: {}", access_.bucket_url, curl_easy_strerror(code)));
    curl_easy_reset(easy);  // which keeps its connection
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(connection));
  }

  config::S3Access access_;
  std::string prefix_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr, curl_slist_free_all};
  std::mutex mutex_;
  std::vector<Connection> idle_;
};

}  // namespace

std::shared_ptr<Objects> objects_in_s3(config::S3Access access, const std::string& prefix) {
  return std::make_shared<S3>(std::move(access), prefix);
}

}  // namespace warmline::workers::remote
