#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// The files of a repository on the Hugging Face hub, and which of them make a model. No I/O.
namespace warmline::workers {

struct HubFile {
  std::string path;  // within the repository; safe to join to a folder
  std::uint64_t bytes = 0;
  std::string sha256;  // empty if the hub gives none
};

// The GGUF files on one page of the tree API. Throws std::runtime_error.
[[nodiscard]] std::vector<HubFile> parse_hub_tree(std::string_view json);

// The first part of the model with this quantization or file name. With none named: Q4_K_M, else Q8_0, else the first.
[[nodiscard]] std::optional<std::string> choose_model(std::vector<std::string> paths, std::string_view quant);
// One that has the model's name, and at 16 bits, if there is a choice.
[[nodiscard]] std::optional<std::string> choose_projector(std::vector<std::string> paths, const std::string& model);

}  // namespace warmline::workers
