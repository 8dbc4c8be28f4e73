#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <forward_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warmline::json {

enum class Kind : std::uint8_t { missing, null, boolean, number, string, array, object };

// Spare capacity after a text that lets it be parsed where it lies.
inline constexpr std::size_t padding = 64;
inline constexpr std::size_t default_depth = 256;
// A value takes as little as two bytes of text but a whole node here, so the size of a body is no bound on memory.
inline constexpr std::size_t max_values = std::size_t{1} << 22U;

struct Node {
  std::string_view raw;
  std::string_view name;     // escaped; of an object's member
  std::string_view escaped;  // of a string
  std::uint32_t extent = 1;  // this node and all below it
  Kind kind = Kind::missing;
};

// One value of an Outline, valid while that and its text live. Asking a value for what it does not have gives a
// missing value, empty text or no children, so lookups chain without checks.
class Value {
 public:
  class Iterator {
   public:
    explicit Iterator(const Node* node) : node_(node) {}
    Value operator*() const { return Value(node_); }
    Iterator& operator++() {
      node_ += node_->extent;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    const Node* node_;
  };

  Value() = default;
  explicit Value(const Node* node) : node_(node) {}

  [[nodiscard]] Kind kind() const { return node_->kind; }
  [[nodiscard]] bool is_string() const { return kind() == Kind::string; }
  [[nodiscard]] bool is_array() const { return kind() == Kind::array; }
  [[nodiscard]] bool is_object() const { return kind() == Kind::object; }
  [[nodiscard]] bool is_true() const { return raw() == "true"; }
  explicit operator bool() const { return kind() > Kind::null; }  // neither missing nor null

  [[nodiscard]] std::string_view raw() const { return node_->raw; }
  [[nodiscard]] std::string_view name() const { return node_->name; }
  [[nodiscard]] std::string_view escaped() const { return node_->escaped; }
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::optional<double> number() const;
  [[nodiscard]] std::optional<std::size_t> count() const;  // a whole number from 0 to 2^53

  // Inline, so that a literal name is compared without a call.
  Value operator[](std::string_view member) const {
    if (!is_object()) return {};
    for (const Value child : *this) {
      if (child.name().size() == member.size() && std::memcmp(child.name().data(), member.data(), member.size()) == 0)
        return child;
    }
    return {};
  }
  [[nodiscard]] Value first() const { return empty() ? Value() : *begin(); }
  [[nodiscard]] bool empty() const { return node_->extent == 1; }  // no children
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] Iterator begin() const { return Iterator(node_ + 1); }
  [[nodiscard]] Iterator end() const { return Iterator(node_ + node_->extent); }

 private:
  static const Node missing;
  const Node* node_ = &missing;
};

class Excerpt;

// Says that a text holds the first `elements` of an excerpt at `start`, just after an opening bracket.
struct Known {
  const char* start = nullptr;
  std::shared_ptr<const Excerpt> excerpt;
  std::size_t elements = 0;
};

// Where each value of a JSON object or array lies in its text. The text is validated in full, but nothing is decoded
// or copied, except strings whose escapes are not canonical. It must outlive the outline.
class Outline {
 public:
  Outline() = default;
  // Throws Error (400) for invalid JSON, duplicate keys, nesting beyond `max_depth` and more than `max_values`.
  explicit Outline(std::string_view text, std::size_t max_depth = default_depth, std::size_t spare_capacity = 0);
  Outline(Outline&&) = default;
  Outline& operator=(Outline&&) = default;
  Outline(const Outline&) = delete;
  Outline& operator=(const Outline&) = delete;
  ~Outline() = default;

  // For text that may not be JSON: the root is then missing.
  static Outline lenient(std::string_view text);
  // Also overwrites each lone surrogate in `text` with \ufffd, since engines refuse them. What is `known` is not
  // parsed again, and the outline, or the error, is the same as if it were.
  static Outline repairing(std::string& text, std::size_t max_depth, const Known& known = {});

  [[nodiscard]] Value root() const { return nodes_.empty() ? Value() : Value(nodes_.data()); }
  Value operator[](std::string_view member) const { return root()[member]; }
  [[nodiscard]] std::size_t size_bytes() const { return nodes_.size() * sizeof(Node); }
  [[nodiscard]] const std::vector<const char*>& lone_surrogates() const { return lone_surrogates_; }
  [[nodiscard]] std::size_t skipped_elements() const { return known_.elements; }

 private:
  class Builder;
  void parse(std::string_view text, std::size_t max_depth, std::size_t spare_capacity);

  Known known_;
  std::vector<Node> nodes_;
  std::forward_list<std::string> respelled_;
  std::vector<const char*> lone_surrogates_;
};

}  // namespace warmline::json
