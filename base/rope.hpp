#pragma once

#include <cstddef>
#include <forward_list>
#include <string>
#include <string_view>
#include <vector>

namespace warmline {

// A body made of pieces, so that a long history is sent from where it lies.
class Rope {
 public:
  Rope() = default;
  Rope(Rope&&) = default;
  Rope& operator=(Rope&&) = default;
  Rope(const Rope&) = delete;
  Rope& operator=(const Rope&) = delete;
  ~Rope() = default;

  Rope& copy(std::string_view text);
  // `text` must outlive the rope.
  Rope& refer(std::string_view text);

  [[nodiscard]] const std::vector<std::string_view>& pieces() const { return pieces_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::string str() const;

 private:
  std::vector<std::string_view> pieces_;
  std::forward_list<std::string> copies_;
  bool ends_in_copy_ = false;
  std::size_t size_ = 0;
};

}  // namespace warmline
