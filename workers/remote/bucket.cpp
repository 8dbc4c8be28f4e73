#include "workers/remote/bucket.hpp"

#include <thread>

#include "telemetry/metric_names.hpp"
#include "workers/snapshots/files.hpp"

namespace warmline::workers::remote {
namespace {

constexpr std::size_t most_threads = 64;
constexpr int most_tries = 4;
constexpr Seconds first_backoff{0.05};
constexpr Seconds poll_for_cancel{0.02};

void stop_if(const Cancelled& cancelled) {
  if (cancelled && cancelled()) throw Failure(Failure::Kind::cancelled, "it was called off");
}

}  // namespace

struct Bucket::Threads {
  std::shared_ptr<Objects> objects;
  std::mutex mutex;
  Condition ended;
  std::size_t running = 0;
  std::size_t abandoned = 0;  // of those
};

void pause_until(Seconds steady_time, const Cancelled& cancelled) {
  for (; steady_now() < steady_time; pause(std::min(steady_time - steady_now(), poll_for_cancel))) stop_if(cancelled);
}

Bucket::Bucket(std::shared_ptr<Objects> objects, std::string root, Metrics& metrics)
    : threads_(std::make_shared<Threads>()), root_(std::move(root)), metrics_(metrics) {
  threads_->objects = std::move(objects);
}

// libcurl notices within a second, and should not be at work while the process exits.
Bucket::~Bucket() { await_abandoned(Seconds(2)); }

bool Bucket::await_abandoned(Seconds limit) {
  std::unique_lock lock(threads_->mutex);
  return threads_->ended.wait(lock, [&] { return threads_->abandoned == 0; }, limit);
}

void Bucket::try_once(const Work& work, const Cancelled& cancelled) {
  struct Call {
    Objects::Flag is_abandoned = false;
    bool has_ended = false;
    std::optional<Failure> failure;
  };
  const auto made = std::make_shared<Call>();
  stop_if(cancelled);
  std::unique_lock lock(threads_->mutex);
  while (!threads_->ended.wait(lock, [&] { return threads_->running < most_threads; }, poll_for_cancel))
    stop_if(cancelled);
  std::thread([threads = threads_, made, work] {
    try {
      work(*threads->objects, made->is_abandoned);
    } catch (const Failure& failure) {
      made->failure.emplace(failure.kind, failure.what());
    } catch (const std::exception& error) {
      made->failure.emplace(Failure::Kind::refused, error.what());
    }
    const std::scoped_lock own(threads->mutex);
    made->has_ended = true;
    --threads->running;
    if (made->is_abandoned) --threads->abandoned;
    threads->ended.notify_all();
  }).detach();
  ++threads_->running;
  while (!threads_->ended.wait(lock, [&] { return made->has_ended; }, poll_for_cancel)) {
    if (!cancelled || !cancelled()) continue;
    made->is_abandoned = true;
    ++threads_->abandoned;
    stop_if([] { return true; });
  }
  if (made->failure) throw Failure(made->failure->kind, made->failure->what());
}

// S3 answers SlowDown to many hosts at once, so each waits for a time of its own.
void Bucket::call(std::string_view operation, const Work& work, const Cancelled& cancelled) {
  Seconds backoff = first_backoff;
  for (int tries = 1;; ++tries, backoff *= 3) {
    try {
      return try_once(work, cancelled);
    } catch (const Failure& failure) {
      if (failure.kind == Failure::Kind::cancelled) throw;
      metrics_.add(metric::remote_operations, {operation, "failed"});
      if (failure.kind == Failure::Kind::refused || tries == most_tries) throw;
    }
    pause_until(steady_now() + (backoff * (1 + (static_cast<double>(random_key().low) * 0x1p-64))), cancelled);
  }
}

void Bucket::put(const std::string& name, std::string bytes, const Cancelled& cancelled) {
  const auto sent = std::make_shared<const std::string>(std::move(bytes));
  call("put", [sent, path = root_ + name](Objects& objects, auto& flag) { objects.put(path, *sent, flag); }, cancelled);
  metrics_.add(metric::remote_operations, {"put", "ok"});
  metrics_.add(metric::remote_traffic, {"put"}, static_cast<double>(sent->size()));
}

std::optional<std::string> Bucket::get(const std::string& name, Range range, const Cancelled& cancelled) {
  const auto got = std::make_shared<std::optional<std::string>>();
  const auto work = [got, range, path = root_ + name](Objects& objects, const Objects::Flag& abandoned) {
    *got = objects.get(path, range, abandoned);
  };
  call("get", work, cancelled);
  metrics_.add(metric::remote_operations, {"get", *got ? "ok" : "missing"});
  if (*got) metrics_.add(metric::remote_traffic, {"get"}, static_cast<double>((*got)->size()));
  return std::move(*got);
}

std::vector<Object> Bucket::list(const std::string& folder, const Cancelled& cancelled, std::size_t enough) {
  std::vector<Object> all;
  const auto page = std::make_shared<Page>();
  const auto work = [page, path = root_ + folder](Objects& objects, const Objects::Flag& abandoned) {
    *page = objects.list(path, page->next, abandoned);
  };
  for (bool has_more = true; has_more; has_more = !page->next.empty() && all.size() < enough) {
    call("list", work, cancelled);
    metrics_.add(metric::remote_operations, {"list", "ok"});
    for (Object& object : page->objects) all.emplace_back(std::move(object)).name.erase(0, root_.size());
  }
  return all;
}

void Bucket::erase(const std::string& name, const Cancelled& cancelled) {
  call("delete", [path = root_ + name](Objects& objects, auto& flag) { objects.erase(path, flag); }, cancelled);
  metrics_.add(metric::remote_operations, {"delete", "ok"});
}

}  // namespace warmline::workers::remote
