#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace warmline::workers {

// A GGUF file whose tensors are 32-bit zeros.
struct MadeUpGguf {
  std::string architecture = "llama";
  std::map<std::string, std::uint64_t> numbers;
  std::map<std::string, std::vector<std::uint64_t>> tensors;

  [[nodiscard]] std::string bytes() const {
    const auto integer = [](std::uint64_t value, std::size_t size = 8) {
      std::string out;
      for (; out.size() < size; value >>= 8U) out.push_back(static_cast<char>(value & 0xffU));
      return out;
    };
    const auto text = [&](const std::string& value) { return integer(value.size()) + value; };
    std::string out = "GGUF" + integer(3, 4) + integer(tensors.size()) + integer(numbers.size() + 1);
    out += text("general.architecture") + integer(8, 4) + text(architecture);
    for (const auto& [key, value] : numbers) out += text(key) + integer(4, 4) + integer(value, 4);
    std::uint64_t offset = 0;
    for (const auto& [name, shape] : tensors) {
      out += text(name) + integer(shape.size(), 4);
      std::uint64_t size = 4;
      for (const std::uint64_t length : shape) {
        out += integer(length);
        size *= length;
      }
      out += integer(0, 4) + integer(offset);
      offset += size;
    }
    return out + std::string(offset, '\0');
  }
};

inline std::string gguf_model(std::uint64_t width = 32) {
  return MadeUpGguf{"llama", {{"llama.embedding_length", width}}, {{"blk.0.attn_norm.weight", {width}}}}.bytes();
}

inline std::string gguf_projector(std::uint64_t width = 32) {
  return MadeUpGguf{"clip", {{"clip.vision.projection_dim", width}}, {{"mm.0.weight", {8, width}}}}.bytes();
}

inline std::string gguf_draft_head() { return MadeUpGguf{"llama", {}, {{"blk.8.nextn.eh_proj.weight", {8}}}}.bytes(); }

}  // namespace warmline::workers
