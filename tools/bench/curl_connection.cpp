#include "tools/bench/curl_connection.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <new>

#include <fmt/format.h>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace warmline::bench::curl {
namespace {

constexpr std::size_t largest_reply = std::size_t{512} << 20;
constexpr int cancel_poll_ms = 25;

struct Sink {
  const Call& call;
  std::size_t size = 0;
};

std::size_t receive(char* data, std::size_t /*always one*/, std::size_t size, void* target) noexcept {
  Sink& sink = *static_cast<Sink*>(target);
  sink.size += size;
  if (sink.size > largest_reply) return 0;
  try {
    sink.call.received({data, size});
  } catch (const std::exception&) {
    return 0;
  }
  return size;
}

void initialize() { [[maybe_unused]] static const CURLcode once = curl_global_init(CURL_GLOBAL_DEFAULT); }

long info(CURL* easy, CURLINFO what) {
  long value = 0;
  curl_easy_getinfo(easy, what, &value);
  return value;
}

// To libcurl, zero would mean no limit at all.
long limit_ms(std::chrono::milliseconds limit) { return static_cast<long>(std::max<std::int64_t>(limit.count(), 1)); }

void set_policy(CURL* easy) {
  curl_easy_setopt(easy, CURLOPT_PROXY, "");
  curl_easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(easy, CURLOPT_TCP_NODELAY, 1L);
  curl_easy_setopt(easy, CURLOPT_MAXFILESIZE_LARGE, static_cast<curl_off_t>(largest_reply));
  curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
}

void set_trust(CURL* easy, const std::string& ca_file) {
  curl_easy_setopt(easy, CURLOPT_SSLVERSION, static_cast<long>(CURL_SSLVERSION_TLSv1_2));
  if (!ca_file.empty()) {
    curl_easy_setopt(easy, CURLOPT_CAINFO, ca_file.c_str());
    curl_easy_setopt(easy, CURLOPT_CAPATH, static_cast<const char*>(nullptr));
    return;
  }
  // OpenSSL reads these on the data path, and both paths must trust the same roots.
  if (const char* file = std::getenv("SSL_CERT_FILE")) curl_easy_setopt(easy, CURLOPT_CAINFO, file);
  if (const char* folder = std::getenv("SSL_CERT_DIR")) curl_easy_setopt(easy, CURLOPT_CAPATH, folder);
}

void set_method(CURL* easy, std::string_view method, std::string_view json) {
  if (!json.empty() || method == "POST" || method == "PUT") {
    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(json.size()));
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, json.empty() ? "" : json.data());  // null would make libcurl read stdin
  }
  if (method == "HEAD") curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
  curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, std::string(method).c_str());
}

[[noreturn]] void throw_failure(CURLcode code, bool was_sent, std::string_view call, std::string_view detail) {
  if (code == CURLE_ABORTED_BY_CALLBACK) throw client_gone();
  if (!was_sent && lacks_descriptors()) throw out_of_descriptors();
  if (detail.empty()) detail = curl_easy_strerror(code);
  if (code == CURLE_WRITE_ERROR || code == CURLE_FILESIZE_EXCEEDED) detail = "the reply is larger than 512 MiB";
  const std::string cause = fmt::format("{}: {}", call, detail);
  if (!was_sent) throw worker_unreachable(cause);
  throw code == CURLE_OPERATION_TIMEDOUT ? worker_silent(cause) : worker_died(cause);
}

}  // namespace

Headers::Headers(std::string api_key, const std::vector<std::string>& more) {
  initialize();
  add("Content-Type: application/json");
  add("Expect:");
  if (!api_key.empty()) add("Authorization: Bearer " + std::move(api_key));
  for (const std::string& line : more) add(line);
}

void Headers::add(const std::string& line) {
  curl_slist* head = curl_slist_append(list_.get(), line.c_str());
  if (head == nullptr) throw std::bad_alloc();
  if (!list_) list_.reset(head);
}

Connection::Connection() {
  initialize();
  multi_.reset(curl_multi_init());
  easy_.reset(curl_easy_init());
  if (!multi_ || !easy_) throw out_of_descriptors();  // a multi handle takes two
}

Connection::~Connection() { curl_multi_remove_handle(multi_.get(), easy_.get()); }

int Connection::perform(const Call& call) {
  CURL* easy = easy_.get();
  Sink sink{call};
  std::array<char, CURL_ERROR_SIZE> detail{};
  set_policy(easy);
  if (call.url.starts_with("https:")) set_trust(easy, call.ca_file);
  set_method(easy, call.method, call.json);
  curl_easy_setopt(easy, CURLOPT_URL, call.url.c_str());
  curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call.headers.list());
  curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, limit_ms(call.connect_timeout));
  curl_easy_setopt(easy, CURLOPT_TIMEOUT_MS, limit_ms(call.timeout));
  curl_easy_setopt(easy, CURLOPT_WRITEDATA, &sink);
  curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, detail.data());

  const CURLcode code = transfer(call.cancelled);
  const bool was_sent = info(easy, CURLINFO_REQUEST_SIZE) > 0;
  const auto status = static_cast<int>(info(easy, CURLINFO_RESPONSE_CODE));
  curl_multi_remove_handle(multi_.get(), easy);
  curl_easy_reset(easy);
  if (code != CURLE_OK) throw_failure(code, was_sent, fmt::format("{} {}", call.method, call.url), detail.data());
  return status;
}

// CURLE_ABORTED_BY_CALLBACK means cancelled.
CURLcode Connection::transfer(const std::function<bool()>& cancelled) {
  curl_multi_add_handle(multi_.get(), easy_.get());
  for (int running = 1; running > 0;) {
    if (cancelled && cancelled()) return CURLE_ABORTED_BY_CALLBACK;
    auto code = curl_multi_perform(multi_.get(), &running);
    if (code == CURLM_OK && running > 0) code = curl_multi_poll(multi_.get(), nullptr, 0, cancel_poll_ms, nullptr);
    if (code != CURLM_OK) return CURLE_FAILED_INIT;
  }
  int queued = 0;
  const CURLMsg* message = curl_multi_info_read(multi_.get(), &queued);
  return message != nullptr ? message->data.result : CURLE_FAILED_INIT;
}

}  // namespace warmline::bench::curl
