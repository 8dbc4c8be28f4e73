#pragma once

#include <cstdint>
#include <istream>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace warmline::workers {

// The head of a GGUF file, as far as it tells what the model is. Long texts and long arrays are left out.
struct GgufHeader {
  std::map<std::string, std::string> texts;
  std::map<std::string, std::vector<std::uint64_t>> numbers;  // integers and flags; a single one is a list of one
  bool has_classifier = false;
  bool has_long_rope = false;  // a second set of factors, for contexts past the original one
  bool has_mtp_head = false;   // tensors that predict further tokens
  bool has_first_block = false;
  std::set<std::uint64_t> outer_dimensions;  // of the tensors outside the repeated blocks
  std::uint64_t least_bytes = 0;             // a file that is shorter lacks some of its tensors

  [[nodiscard]] std::string text(const std::string& key) const;
  // Of a key that follows the architecture's name, such as "block_count". Empty if it is missing.
  [[nodiscard]] std::vector<std::uint64_t> own(const std::string& key) const;
  // The first of those, or 0.
  [[nodiscard]] std::uint64_t own_number(const std::string& key) const;
};

// Reads versions 2 and 3. Throws std::runtime_error.
[[nodiscard]] GgufHeader read_gguf(std::istream& in);

}  // namespace warmline::workers
