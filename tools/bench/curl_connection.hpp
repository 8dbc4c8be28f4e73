#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <curl/curl.h>

// libcurl as the load generator uses it: HTTP and HTTPS only, no proxy, and no call without a time limit.
namespace warmline::bench::curl {

// Those of a JSON request with this API key, if there is one, and then `more`, each as "Name: value".
class Headers {
 public:
  explicit Headers(std::string api_key, const std::vector<std::string>& more = {});
  [[nodiscard]] curl_slist* list() const { return list_.get(); }

 private:
  void add(const std::string& line);
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> list_{nullptr, curl_slist_free_all};
};

struct Call {
  std::string_view method;
  std::string url;
  std::string_view json;
  const Headers& headers;
  std::string ca_file;  // empty: the system's roots
  std::chrono::milliseconds connect_timeout;
  std::chrono::milliseconds timeout;
  std::function<bool()> cancelled;                 // optional
  std::function<void(std::string_view)> received;  // takes the body as it arrives
};

// A multi handle lets a call wait on its socket and still wake to check for cancellation. It also owns the open
// connection, so destroying this closes it.
class Connection {
 public:
  Connection();
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Returns the HTTP status, or throws Error.
  int perform(const Call& call);

 private:
  CURLcode transfer(const std::function<bool()>& cancelled);

  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{nullptr, curl_multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{nullptr, curl_easy_cleanup};
};

}  // namespace warmline::bench::curl
