// What the remote tier asks of S3 or of a shared folder.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "config/remote.hpp"

namespace warmline::workers::remote {

struct Failure : std::runtime_error {
  enum class Kind : std::uint8_t {
    refused,      // and would be again
    busy,         // it answered, and another try may do better
    unreachable,  // or it stopped answering
    damaged,      // an object is not what was written, or is gone though another names it
    cancelled,
  };

  Failure(Kind its_kind, const std::string& cause) : std::runtime_error(cause), kind(its_kind) {}
  Kind kind;
};

struct Object {
  std::string name;
  std::uint64_t bytes = 0;
  Seconds modified{};
};

struct Page {
  std::vector<Object> objects;
  std::string next;  // asks for the next page; empty after the last
};

struct Range {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;  // not zero
};

// A name is a path with slashes. Calls block for as long as the other side likes, and throw Failure. They may end early
// once they are `abandoned`. Thread-safe.
class Objects {
 public:
  using Flag = std::atomic<bool>;

  Objects() = default;
  Objects(const Objects&) = delete;
  Objects& operator=(const Objects&) = delete;
  virtual ~Objects() = default;

  // A reader gets the old object or the new one.
  virtual void put(const std::string& name, std::string_view bytes, const Flag& abandoned) = 0;
  // As much of the range as the object has. Nothing if there is no such object.
  virtual std::optional<std::string> get(const std::string& name, Range range, const Flag& abandoned) = 0;
  // All objects under a folder, whose name ends in a slash.
  virtual Page list(const std::string& folder, const std::string& page, const Flag& abandoned) = 0;
  // The object need not exist.
  virtual void erase(const std::string& name, const Flag& abandoned) = 0;
};

// Neither does any I/O.
[[nodiscard]] std::shared_ptr<Objects> objects_in_folder(std::filesystem::path folder);
[[nodiscard]] std::shared_ptr<Objects> objects_in_s3(config::S3Access access, const std::string& prefix);

}  // namespace warmline::workers::remote
