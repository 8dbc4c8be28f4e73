// Calls to the remote tier that are tried again, counted, and can always be given up.
#pragma once

#include "base/waits.hpp"
#include "telemetry/metrics.hpp"
#include "workers/remote/objects.hpp"

namespace warmline::workers::remote {

// A call to a network file system cannot be interrupted, so each call has a thread that its caller can leave behind.
// Names are those under `root`. Calls wait, and throw Failure. Thread-safe.
class Bucket {
 public:
  // `root` ends in a slash.
  Bucket(std::shared_ptr<Objects> objects, std::string root, Metrics& metrics);
  Bucket(const Bucket&) = delete;
  Bucket& operator=(const Bucket&) = delete;
  ~Bucket();

  void put(const std::string& name, std::string bytes, const Cancelled& cancelled);
  [[nodiscard]] std::optional<std::string> get(const std::string& name, Range range, const Cancelled& cancelled);
  // It stops at the page that brings `enough` objects.
  [[nodiscard]] std::vector<Object> list(const std::string& folder, const Cancelled& cancelled,
                                         std::size_t enough = SIZE_MAX);
  void erase(const std::string& name, const Cancelled& cancelled);

  // False if a call that was given up is still running after the limit, and may yet write.
  bool await_abandoned(Seconds limit);

 private:
  struct Threads;
  // It must own all that it uses.
  using Work = std::function<void(Objects&, const Objects::Flag& abandoned)>;

  void call(std::string_view operation, const Work& work, const Cancelled& cancelled);
  void try_once(const Work& work, const Cancelled& cancelled);

  std::shared_ptr<Threads> threads_;
  std::string root_;
  Metrics& metrics_;
};

// Throws Failure if it is cancelled.
void pause_until(Seconds steady_time, const Cancelled& cancelled);

}  // namespace warmline::workers::remote
