#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"

namespace warmline::router {

// While a MemoryOnly lives, a read on its thread throws WouldBlock if that read needs the disk, or if there have been
// too many reads. An event loop tries its work this way, and on that exception leaves the work to a thread that may
// wait.
class MemoryOnly {
 public:
  struct WouldBlock : std::exception {};

  MemoryOnly();
  MemoryOnly(const MemoryOnly&) = delete;
  MemoryOnly& operator=(const MemoryOnly&) = delete;
  ~MemoryOnly();
};

// RocksDB behind a write-back buffer: put and erase never wait for the disk, and get sees them at once. After it has
// opened, only MemoryOnly makes it throw: a failed read finds nothing, a failed write waits in the buffer until the
// store can be opened anew, and both are counted. A key of the form "@name:..." is in the column family "@name", which
// its first write creates. Any other is in the main family. Thread-safe.
class Database {
 public:
  using Visitor = std::function<bool(std::string_view key, std::string_view value)>;

  static constexpr int format_version = 2;
  static constexpr std::string_view main_family = "default";
  static constexpr std::string_view text_family = "@responses";  // made for large values that stay
  // Families whose names begin so are made for keys that ascend, and are compacted only on request.
  static constexpr std::string_view appended_families = "@rows-";

  // Creates the folder if need be, and sets a corrupt store aside. Throws std::runtime_error if the store is in use,
  // cannot be written, or has a newer format, which is then left untouched.
  explicit Database(const std::filesystem::path& dir);
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  [[nodiscard]] std::optional<std::string> get(const std::string& key) const;
  void put(std::string_view key, std::string_view value);
  void erase(std::string_view key);

  // So much waits to be written that writers should pause, before changes have to be dropped.
  [[nodiscard]] bool is_behind() const;

  // All of these, down to `drop`, block on the disk.
  void flush();
  void wait_while_behind(std::chrono::milliseconds limit);
  // True once all earlier writes would outlast a power cut. It does not wait for a store that cannot be written.
  bool sync_within(std::chrono::milliseconds limit);
  // Sees all earlier writes, leaves out the keys before `first`, and stops when `visit` returns false.
  void scan(std::string_view prefix, const Visitor& visit, std::string_view first = {});
  // Moves what the write-ahead log has into the families' own files.
  void empty_log();
  // Until then, a family's deleted values stay on the disk. These three return whether it was done.
  bool compact(std::string_view family_name);
  // Not before a day has passed since the last time, or since the first call.
  bool compact_daily(std::string_view family, Seconds now);
  // Nothing may be written to it any more.
  bool drop(std::string_view family);
  // Cancels the running compaction and all later compactions. They can take minutes, and a stop should not.
  void stop_compacting();

  // Random bytes that were drawn when the store was created.
  [[nodiscard]] const std::string& secret() const;
  [[nodiscard]] std::vector<std::string> families() const;
  // Of the families whose names begin so.
  [[nodiscard]] std::uint64_t size_bytes(std::string_view families = {}) const;
  [[nodiscard]] std::uint64_t errors() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace warmline::router
