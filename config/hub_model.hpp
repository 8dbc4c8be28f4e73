#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace warmline::config {

// A model on the Hugging Face hub.
struct HubModel {
  std::string repository;  // OWNER/REPO
  std::string quant;       // or a file's name. Empty: a common quantization
};

[[nodiscard]] inline bool names_hub_model(std::string_view text) { return text.starts_with("hf:"); }

// Reads "hf:OWNER/REPO[:QUANT]". Nothing for the path of a file. Throws ConfigError.
[[nodiscard]] std::optional<HubModel> hub_model(const std::filesystem::path& model);

}  // namespace warmline::config
