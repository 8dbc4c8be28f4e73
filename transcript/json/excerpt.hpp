#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "transcript/json/outline.hpp"

namespace warmline::json {

// The outline of an array's first elements, apart from their text. It spares parsing those bytes when they come again.
// Offsets count from just after the opening bracket.
class Excerpt {
 public:
  // Of the elements that end within `bytes`. `array` is a member of the outline's root.
  Excerpt(const Outline& outline, Value array, std::size_t bytes);

  [[nodiscard]] std::size_t elements_within(std::size_t bytes) const;
  // Where the first `elements` end.
  [[nodiscard]] std::size_t bytes_of(std::size_t elements) const {
    return elements == 0 ? 0 : ends_[elements - 1].byte;
  }
  [[nodiscard]] std::size_t nodes_of(std::size_t elements) const {
    return elements == 0 ? 0 : ends_[elements - 1].node;
  }
  // Appends what parsing the first `elements` at `start` would. The nodes may refer to this excerpt.
  void unpack(const char* start, std::size_t elements, std::vector<Node>& nodes,
              std::vector<const char*>& lone_surrogates) const;
  [[nodiscard]] std::size_t size_bytes() const;

 private:
  struct Span {
    std::uint32_t at = 0;
    std::uint32_t size = 0;
  };
  struct Packed {
    Span raw;
    Span name;
    Span escaped;
    std::uint32_t extent = 1;
    Kind kind = Kind::missing;
    bool name_respelled = false;
    bool text_respelled = false;
  };
  struct End {
    std::uint32_t byte = 0;
    std::uint32_t node = 0;
  };

  void pack(Value value, std::string_view text);

  std::vector<Packed> nodes_;
  std::vector<End> ends_;
  std::string respelled_;
  std::vector<std::uint32_t> lone_surrogates_;
};

}  // namespace warmline::json
