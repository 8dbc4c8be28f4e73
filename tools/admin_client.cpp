#include "tools/admin_client.hpp"

#include <sstream>

#include <fmt/format.h>

#include "base/error.hpp"
#include "config/load.hpp"
#include "config/secrets.hpp"
#include "tools/format.hpp"
#include "transcript/json/outline.hpp"

namespace warmline::cli {
namespace {

constexpr auto connect_timeout = std::chrono::seconds(5);
constexpr auto read_timeout = std::chrono::minutes(2);
constexpr auto change_timeout = std::chrono::hours(1);  // a purge compacts the whole index

}  // namespace

AdminClient::Target AdminClient::target_of(const AdminOptions& options) {
  const config::Config settings = options.config.empty() ? config::Config{} : config::load(options.config);
  std::string written = options.address;
  if (written.empty() && options.config.empty()) written = config::process_env("WARMLINE_ADMIN").value_or("");
  config::Address address = written.empty() ? settings.admin_listen : config::parse_address(written);
  if (address.host == "0.0.0.0") address.host = "127.0.0.1";
  if (address.host == "::") address.host = "::1";
  const bool has_token = !settings.admin_token.empty() && !config::Secret::is_digest(settings.admin_token);
  return {config::Url{address},
          has_token ? settings.admin_token : config::process_env("WARMLINE_ADMIN_TOKEN").value_or("")};
}

AdminClient::AdminClient(const AdminOptions& options) : AdminClient(target_of(options)) {}
AdminClient::AdminClient(const Target& target)
    : url_(target.url), http_(workers::Peer(target.url, target.token), connect_timeout) {}

std::string AdminClient::call(std::string_view method, std::string_view path, std::string_view json) const {
  workers::HttpReply reply;
  try {
    reply = http_.request(method, path, json, {.timeout = method == "GET" ? read_timeout : change_timeout});
  } catch (const Error& error) {
    throw NoAnswer(
        fmt::format("no answer from {}: is warmline running there? Name its admin address with "
                    "--admin or --config.\n{}",
                    url_.text(), error.what()));
  }
  const json::Outline answer = json::Outline::lenient(reply.body);
  if (reply.status / 100 == 2 && answer.root()) return std::move(reply.body);
  const json::Value error = answer["error"];
  const std::string code = error["code"].text();
  if (code.empty() || code == "no_such_route" || code == "invalid_api_key")
    throw std::runtime_error(fmt::format("{} is not warmline's admin address (HTTP {})", url_.text(), reply.status));
  if (reply.status == 401)
    throw Error(401, code, "the admin token is missing or wrong: set WARMLINE_ADMIN_TOKEN, or give --config");
  std::string message;
  std::istringstream lines(error["message"].text());
  for (std::string line; std::getline(lines, line);)
    message.append(message.empty() ? "" : "\n").append(printable(line));
  throw Error(reply.status, code, message);
}

}  // namespace warmline::cli
