#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "transcript/json/outline.hpp"

namespace warmline::json {

// A text together with its outline. If the text is not JSON, the root is missing.
class Document {
 public:
  explicit Document(std::string text) : text_(std::move(text)), outline_(Outline::lenient(text_)) {}
  // For the elements of an array, given without brackets.
  static Document of_elements(std::string_view elements) { return Document("[" + std::string(elements) + "]"); }
  Document(const Document&) = delete;
  Document& operator=(const Document&) = delete;

  [[nodiscard]] Value root() const { return outline_.root(); }
  Value operator[](std::string_view member) const { return outline_[member]; }

 private:
  std::string text_;
  Outline outline_;
};

}  // namespace warmline::json
