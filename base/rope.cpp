#include "base/rope.hpp"

namespace warmline {

Rope& Rope::copy(std::string_view text) {
  if (!ends_in_copy_) {
    copies_.emplace_front().reserve(128);
    pieces_.emplace_back();
  }
  pieces_.back() = copies_.front().append(text);
  ends_in_copy_ = true;
  size_ += text.size();
  return *this;
}

Rope& Rope::refer(std::string_view text) {
  constexpr std::size_t worth_a_piece = 1024;
  if (text.size() < worth_a_piece) return copy(text);
  pieces_.push_back(text);
  ends_in_copy_ = false;
  size_ += text.size();
  return *this;
}

std::string Rope::str() const {
  std::string out;
  out.reserve(size_);
  for (const std::string_view piece : pieces_) out += piece;
  return out;
}

}  // namespace warmline
