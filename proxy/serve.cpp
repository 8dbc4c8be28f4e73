#include "proxy/serve.hpp"

#include <algorithm>

#include <sys/resource.h>
#include <sys/stat.h>
#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "base/clock.hpp"
#include "config/units.hpp"
#include "proxy/application.hpp"
#include "proxy/certificates.hpp"
#include "proxy/signals.hpp"
#include "telemetry/log.hpp"
#include "telemetry/output.hpp"
#include "transcript/json/text.hpp"

namespace warmline::proxy {
namespace {

void tune_process() {
  // RocksDB and launched engines write prompts to files whose mode only the mask decides.
  umask(S_IRWXG | S_IRWXO);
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

// A burst of large bodies leaves free memory all over the heap, which glibc would keep for good.
void return_free_memory() {
#if defined(__GLIBC__)
  malloc_trim(0);
#endif
}

// A wildcard address is none that a client can call.
std::string callable(config::Url url) {
  if (url.address.host == "0.0.0.0" || url.address.host == "::") url.address.host = "localhost";
  return url.text();
}

void greet(const config::Config& config, const std::string& model, const std::string& url,
           const std::string& admin_url) {
  std::string body =
      fmt::format(R"({{"model": {}, "messages": [{{"role": "user", "content": "Hello!"}}]}})", json::quote(model));
  for (auto at = body.find('\''); at != std::string::npos; at = body.find('\'', at + 1)) body.replace(at, 1, "\\u0027");
  const char* key = config.tenants.empty() ? "" : " -H \"Authorization: Bearer YOUR_KEY\"";
  const std::string greeting = fmt::format(
      "\nwarmline is ready.\n  API:    {0}/v1\n  Admin:  {1}/\n  Data:   {4}\n\n"
      "  curl -i {0}/v1/chat/completions -H 'Content-Type: application/json'{2} -d '{3}'\n\n",
      url, admin_url, key, body, config.data_dir.string());
  Output::standard_error().write(greeting);
}

// Once each model is up or has failed to load: the first that is up.
std::optional<std::string> model_to_show(Fleet& fleet) {
  std::vector<SharedModel> models = fleet.models();
  const bool has_failures =
      std::erase_if(models, [](const SharedModel& model) { return !model->residence().failure.empty(); }) > 0;
  const bool is_ready = has_failures ? std::ranges::all_of(models, &Model::is_up) : fleet.ready();
  return is_ready && !models.empty() ? std::optional(models.front()->settings->listed_name()) : std::nullopt;
}

// Why nothing can be served, if every model was to load at the start and has failed.
std::optional<std::string> total_failure(const Application& app) {
  std::string causes;
  for (const SharedModel& model : app.fleet.models()) {
    const std::string failure = model->residence().failure;
    if (failure.empty() || model->is_up() || app.settings->loading) return std::nullopt;
    causes.append(causes.empty() ? "" : "\n").append(model->load_error(failure).what());
  }
  return causes;
}

bool try_reload(Application& app) {
  try {
    app.reload();
    return true;
  } catch (const std::runtime_error&) {
    return false;  // it is logged
  }
}

// A second signal ends the wait.
void drain(Application& app) {
  app.activity.draining = true;
  app.server.wind_down();
  if (const std::size_t open = app.activity.open_turns; open > 0) {
    log::info("draining: waiting up to {} for {} running request{}. Press Ctrl-C again to cut that short",
              config::format_duration(app.settings->timeouts.drain), open, open == 1 ? "" : "s");
  }
  const Stopwatch watch;
  const Seconds began = unix_now();
  while ((app.activity.open_turns > 0 || app.server.sending() || app.handover.is_handing_over(began)) &&
         Seconds(watch.seconds()) < app.settings->timeouts.drain) {
    if (wait_for_signal(app.tick()) == Signal::stop) return;
  }
}

}  // namespace

void serve(const ConfigSource& source) {
  config::Config config = source.read();
  if (const auto findings = workers::inspect_launches(config); !findings.empty())
    throw std::runtime_error(config::describe(findings));
  tune_process();
  catch_signals();
  const auto tls = load_certificates(config);
  Application app(std::move(config), source.read, source.is_file);
  http::Server& server = app.server;
  const config::Url api{server.listen(app.config.listen, app.api, tls), "", tls != nullptr};
  const config::Url admin{server.listen(app.config.admin_listen, app.admin)};
  app.fleet.tick();
  server.start();
  log::info("listening on {}, admin on {}", api.text(), admin.text());

  if (source.has_changed)
    app.every(std::chrono::seconds(2), [&] {
      if (source.has_changed()) try_reload(app);
    });

  app.every(std::chrono::seconds(1), [&app, last = std::uint64_t{0}, trimmed = std::uint64_t{0}]() mutable {
    const std::uint64_t begun = app.activity.begun_turns;
    if (std::exchange(last, begun) == begun && std::exchange(trimmed, begun) != begun) return_free_memory();
  });

  bool greeted = false;
  for (Signal signal = Signal::none; signal != Signal::stop; signal = wait_for_signal(app.tick())) {
    if (signal == Signal::reload) try_reload(app);
    if (greeted) continue;
    if (const auto failure = total_failure(app)) {
      server.stop();
      throw std::runtime_error(*failure);
    }
    const std::optional<std::string> model = model_to_show(app.fleet);
    greeted = model.has_value();
    if (greeted) greet(app.config, *model, callable(api), callable(admin));
  }
  drain(app);
  server.stop();
  end_on_interrupt();
  log::info("saving conversations. Press Ctrl-C to stop at once, and lose what is not saved yet");
  app.leave();
  log::info("stopped");
}

}  // namespace warmline::proxy
