#include "proxy/serve.hpp"

#include <cstdio>

#include <sys/resource.h>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "proxy/application.hpp"
#include "proxy/certificates.hpp"
#include "proxy/signals.hpp"
#include "router/clock.hpp"
#include "telemetry/log.hpp"
#include "transcript/json/text.hpp"

namespace warmline::proxy {
namespace {

constexpr auto tick = std::chrono::milliseconds(25);

void tune_process() {
  // Each stream takes two descriptors.
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 1U << 16U));
    setrlimit(RLIMIT_NOFILE, &files);
  }
#if defined(__GLIBC__)
  // Otherwise every large body is mapped anew, and its page faults cost more than parsing it.
  mallopt(M_MMAP_THRESHOLD, 8 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
}

std::string url_of(config::Address address, bool https = false) {
  if (address.host == "0.0.0.0" || address.host == "::") address.host = "localhost";
  return config::Url{address, "", https}.text();
}

void greet(const config::Config& config, const std::string& url, const std::string& admin_url) {
  std::string body = fmt::format(R"({{"model": {}, "messages": [{{"role": "user", "content": "Hello!"}}]}})",
                                 json::quote(config.models.front().name));
  for (auto at = body.find('\''); at != std::string::npos; at = body.find('\'', at + 1)) body.replace(at, 1, "\\u0027");
  const char* key = config.tenants.empty() ? "" : " -H \"Authorization: Bearer $API_KEY\"";
  const std::string greeting = fmt::format(
      "\nwarmline is ready.\n  API:    {0}/v1\n  Admin:  {1}/\n\n"
      "  curl -i {0}/v1/chat/completions -H 'Content-Type: application/json'{2} -d '{3}'\n\n",
      url, admin_url, key, body);
  std::fputs(greeting.c_str(), stderr);
}

// A second signal ends the wait.
void drain(Application& app) {
  app.activity.draining = true;
  log::info("draining {} requests", app.activity.open_turns.load());
  const Stopwatch watch;
  while ((app.activity.open_turns > 0 || app.server.sending()) &&
         router::Seconds(watch.seconds()) < app.settings->timeouts.drain) {
    if (wait_for_signal(tick) == Signal::stop) return;
    app.monitor.tick();
  }
}

}  // namespace

void serve(const std::function<config::Config()>& read_config) {
  config::Config config = read_config();
  tune_process();
  catch_signals();
  const auto tls = load_certificates(config);
  Application app(std::move(config));
  http::Server& server = app.server;
  const std::string url = url_of(server.listen(app.config.listen, app.api, tls), tls != nullptr);
  const std::string admin_url = url_of(server.listen(app.config.admin_listen, app.admin));
  server.start();
  log::info("listening on {}, admin on {}", url, admin_url);

  bool greeted = false;
  for (Signal signal = Signal::none; signal != Signal::stop; signal = wait_for_signal(tick)) {
    app.monitor.tick();
    if (signal == Signal::reload && tls) renew_certificate(server, app.config.tls);
    if (signal == Signal::reload) app.reloader.reload(read_config);
    app.reloader.tick();
    if (greeted) continue;
    if (const auto failure = app.fleet.launch_failure()) {
      server.stop();
      throw std::runtime_error(*failure);
    }
    greeted = app.fleet.ready();
    if (greeted) greet(app.config, url, admin_url);
  }
  drain(app);
  server.stop();
  app.leave();
  log::info("stopped");
}

}  // namespace warmline::proxy
