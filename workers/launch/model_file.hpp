#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "workers/launch/gguf.hpp"

// What a GGUF file is, by its name and by its header.
namespace warmline::workers {

// A `draft` is a head that guesses the next tokens of another model, and cannot run alone.
enum class FileKind : std::uint8_t { chat, embedding, reranking, projector, draft, other };

struct ModelFile {
  FileKind kind = FileKind::chat;
  std::uint64_t bytes = 0;  // of all its parts
  std::size_t trained_context = 0;
  bool pools = false;              // it says how its tokens make one vector
  bool is_cut_off = false;         // a part is shorter than its header says, as during a download
  std::set<std::uint64_t> widths;  // of a model's embeddings, or those that a projector may give. Empty: unknown

  // Whether this projector's output may be the input of that model.
  [[nodiscard]] bool fits(const ModelFile& model) const;
};

// Its `bytes` are left at 0.
[[nodiscard]] ModelFile describe_model(const GgufHeader& header);

// Throws std::runtime_error unless all its parts are there, and the first is GGUF. `role` is for the message.
[[nodiscard]] ModelFile inspect_model(const std::filesystem::path& file, std::string_view role = "model");

// A split model is named by its first part, "name-00001-of-00003.gguf". Gives the file alone for any other.
[[nodiscard]] std::vector<std::string> parts_of(const std::string& file);
// Of whichever part is given.
[[nodiscard]] std::string first_part_of(const std::string& file);
// The file's name without its folder, its part number and its ending.
[[nodiscard]] std::string model_name_of(const std::filesystem::path& file);

[[nodiscard]] bool is_gguf_name(const std::filesystem::path& file);
[[nodiscard]] bool is_projector_name(const std::filesystem::path& file);
// As llama.cpp's converter names them: mtp-NAME.gguf. Other heads are known only by their headers.
[[nodiscard]] bool is_draft_name(const std::filesystem::path& file);
// A GGUF file that is no later part, projector, draft head or importance matrix.
[[nodiscard]] bool is_model_name(const std::filesystem::path& file);

// What the quantizations of one model and their projectors have in common: "gemma3" for both
// gemma-3-Q4_K_M.gguf and mmproj-gemma-3-f16.gguf.
[[nodiscard]] std::string family_of(const std::filesystem::path& file);

// The first part of the model with this quantization or file name. With none named: Q4_K_M, else Q8_0, else the first.
[[nodiscard]] std::optional<std::string> choose_model(std::vector<std::string> paths, std::string_view quant);
// The same for speculative decoding. As with llama.cpp's -hfd, a draft head comes before a whole model, even at another
// quantization.
[[nodiscard]] std::optional<std::string> choose_draft(std::vector<std::string> paths, std::string_view quant);
// The projector that has the model's name, lies beside it and has 16 bits, as far as there is a choice.
[[nodiscard]] std::optional<std::string> choose_projector(std::vector<std::string> paths, const std::string& model);

}  // namespace warmline::workers
