#pragma once

#include "proxy/models/load_steps.hpp"
#include "proxy/models/loading_plan.hpp"

namespace warmline::proxy {

inline router::QueueLimit queue_limit(const config::Config& config) {
  return {config.limits.queue, config.tenants.size() > 1};
}

// Loads and unloads the launched models, as loading_plan decides, and lets their requests wait. Thread-safe.
class Loader {
  struct Entry;

 public:
  // A request's hold on a launched model, which stays loaded from the grant until this ends.
  class Claim {
   public:
    Claim(Loader& loader, std::shared_ptr<Entry> entry, std::function<void()> decided);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    [[nodiscard]] bool is_waiting() const { return is_waiting_; }
    // Once it waits no more: why the model cannot serve it, if so.
    [[nodiscard]] const std::optional<Error>& refusal() const { return refusal_; }

   private:
    friend class Loader;

    Loader& loader_;
    std::shared_ptr<Entry> entry_;
    std::function<void()> decided_;
    Seconds since_;
    std::string tenant_;
    std::optional<Error> refusal_;
    std::atomic<bool> is_waiting_ = true;
    bool is_granted_ = false;
  };

  Loader(const Settings& settings, LoadSteps steps, Metrics& metrics)
      : settings_(settings), steps_(steps), metrics_(metrics) {}
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  // Null if the request needs nothing loaded. `decided` runs on any thread, under a lock, when the wait ends. Throws
  // Error (429) if too many wait.
  [[nodiscard]] std::unique_ptr<Claim> claim(const SharedModel& model, std::string_view tenant,
                                             std::function<void()> decided);

  // An operator's orders, which return at once. They throw Error (409) for a model that is not launched.
  void load(const SharedModel& model);
  void unload(const SharedModel& model);

  // Follows the fleet's models and the passing of time. It reads files. To be called every few tens of milliseconds.
  void tick();
  // Nothing is loaded or unloaded after this.
  void halt();

 private:
  using SharedEntry = std::shared_ptr<Entry>;

  SharedEntry entry_of(const SharedModel& model);
  SharedEntry launched_entry(const SharedModel& model);
  void review();
  void update(Entry& entry, Seconds now);
  void advance(const SharedEntry& entry);
  void prepare(const SharedEntry& entry, const config::Launch& launch);
  void start(const SharedEntry& entry, std::size_t first_device);
  void fail(Entry& entry, const std::string& cause);
  void publish(const Entry& entry) const;
  static void answer(Entry& entry, const std::optional<Error>& refusal);

  const Settings& settings_;
  const LoadSteps steps_;
  Metrics& metrics_;
  workers::Launcher launcher_;
  std::mutex ticking_;  // taken before the other
  std::mutex mutex_;
  std::vector<SharedEntry> entries_;
  bool halted_ = false;
};

}  // namespace warmline::proxy
