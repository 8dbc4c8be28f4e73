#include "workers/launch/model_file.hpp"

#include <algorithm>
#include <fstream>
#include <stdexcept>

#include <fmt/format.h>
#include <re2/re2.h>

#include "base/ascii.hpp"
#include "base/descriptor.hpp"

namespace warmline::workers {
namespace {

struct SplitName {
  std::string stem;
  std::size_t part = 1;
  std::size_t parts = 0;  // 0: it is not split
};

SplitName split_name(const std::string& file) {
  static const RE2 numbered(R"((?s)(.*)-(\d{5})-of-(\d{5})\.gguf)", RE2::Latin1);
  SplitName name;
  return RE2::FullMatch(file, numbered, &name.stem, &name.part, &name.parts) ? name : SplitName();
}

FileKind kind_of(const GgufHeader& header) {
  constexpr std::uint64_t rank_pooling = 4;
  const std::string type = header.text("general.type");
  if (header.text("general.architecture") == "clip" || type == "mmproj") return FileKind::projector;
  if (type == "adapter" || type == "imatrix") return FileKind::other;
  const std::uint64_t pooling = header.own_number("pooling_type");
  if (pooling == rank_pooling || header.has_classifier) return FileKind::reranking;
  const bool looks_both_ways = header.own("attention.causal") == std::vector<std::uint64_t>{0};
  return (pooling > 0 && pooling < rank_pooling) || looks_both_ways ? FileKind::embedding : FileKind::chat;
}

// It errs on the high side: a sliding-window layer is counted as a full one.
std::uint64_t token_bytes_of(const GgufHeader& header) {
  constexpr std::uint64_t most = 1U << 14U;  // so that no product overflows
  const auto number = [&](const char* key) { return std::min(header.own_number(key), most); };
  std::vector<std::uint64_t> kv_heads = header.own("attention.head_count_kv");
  if (kv_heads.empty()) kv_heads = header.own("attention.head_count");
  std::uint64_t heads = 0;
  for (const std::uint64_t of_layer : kv_heads) heads += std::min(of_layer, most);
  if (kv_heads.size() == 1)
    heads *= number("block_count") / std::max<std::uint64_t>(number("full_attention_interval"), 1);
  const std::uint64_t usual = number("embedding_length") / std::max<std::uint64_t>(number("attention.head_count"), 1);
  const auto length = [&](const char* key) { return number(key) > 0 ? number(key) : usual; };
  return 2 * heads * (length("attention.key_length") + length("attention.value_length"));
}

GgufHeader read_header(const std::filesystem::path& path, std::string_view role) {
  const std::string subject = fmt::format("the {} {}", role, path.string());
  if (std::filesystem::is_directory(path)) throw std::runtime_error(subject + " is not a GGUF file, but a folder");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw_errno("cannot read " + subject);
  std::string start(16, '\0');
  file.read(start.data(), static_cast<std::streamsize>(start.size()));
  if (start.starts_with("version https"))
    throw std::runtime_error(subject + " is not a GGUF file, but a Git LFS pointer; fetch it with git lfs pull");
  if (!start.starts_with("GGUF")) throw std::runtime_error(subject + " is not a GGUF file");
  try {
    return read_gguf(file.seekg(0));
  } catch (const std::runtime_error&) {
    return {};  // a newer engine may read it, and will say why if not
  }
}

// As a whole word, so that F16 is not BF16 and Q4_K is not Q4_K_M. Of Q4_K_M and UD-Q4_K_M, the shorter name wins.
std::optional<std::string> with_tag(const std::vector<std::string>& paths, std::string_view tag) {
  const RE2 word("(?i)(^|[-./_])" + RE2::QuoteMeta(std::string(tag)) + "([-./]|$)", RE2::Latin1);
  std::optional<std::string> best;
  for (const std::string& path : paths) {
    if (RE2::PartialMatch(path, word) && (!best || path.size() < best->size())) best = path;
  }
  return best;
}

std::optional<std::string> preferring(std::vector<std::string> paths, std::string_view first, std::string_view second) {
  std::ranges::sort(paths);
  for (const std::string_view tag : {first, second}) {
    if (auto found = with_tag(paths, tag)) return found;
  }
  return paths.empty() ? std::nullopt : std::optional(paths.front());
}

}  // namespace

ModelFile describe_model(const GgufHeader& header) {
  return {.kind = kind_of(header),
          .token_bytes = token_bytes_of(header),
          .trained_context = header.own_number("context_length"),
          .pools = header.own_number("pooling_type") > 0};
}

ModelFile inspect_model(const std::filesystem::path& file, std::string_view role) {
  ModelFile model = describe_model(read_header(file, role));
  if (const SplitName name = split_name(file); name.part != 1)
    throw std::runtime_error(
        fmt::format("the {} {} is a later part of a split file; name the first", role, file.string()));
  for (const std::string& part : parts_of(file)) {
    std::error_code error;
    model.bytes += std::filesystem::file_size(part, error);
    if (error) throw std::system_error(error, fmt::format("cannot read {}, a part of the {}", part, role));
  }
  return model;
}

std::vector<std::string> parts_of(const std::string& file) {
  const SplitName name = split_name(file);
  std::vector<std::string> parts{file};
  for (std::size_t part = 2; part <= name.parts; ++part)
    parts.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", name.stem, part, name.parts));
  return parts;
}

std::string model_name_of(const std::filesystem::path& file) {
  const SplitName name = split_name(file.filename());
  return name.parts > 0 ? name.stem : file.stem().string();
}

bool is_gguf_name(const std::filesystem::path& file) { return lowercase(file.extension().string()) == ".gguf"; }

bool is_projector_name(const std::filesystem::path& file) {
  return is_gguf_name(file) && lowercase(file.filename().string()).find("mmproj") != std::string::npos;
}

bool is_model_name(const std::filesystem::path& file) {
  static const RE2 companion(R"((?i)^(mtp|dflash|eagle3|dspark)-|^imatrix|\.imatrix\.gguf$)", RE2::Latin1);
  return is_gguf_name(file) && !is_projector_name(file) && split_name(file).part == 1 &&
         !RE2::PartialMatch(file.filename().string(), companion);
}

std::string family_of(const std::filesystem::path& file) {
  static const RE2 noise(R"(mmproj|\bmodel\b|\b(ud-)?(i?q\d\w*|b?f(p)?(16|32)|mxfp4\w*)\b)", RE2::Latin1);
  std::string name = lowercase(model_name_of(file));
  RE2::GlobalReplace(&name, noise, "");
  std::erase_if(name, [](char c) { return c == '-' || c == '_' || c == '.' || c == ' '; });
  return name;
}

std::optional<std::string> choose_model(std::vector<std::string> paths, std::string_view quant) {
  std::erase_if(paths, [](const std::string& path) { return !is_model_name(path); });
  std::ranges::sort(paths);
  return quant.empty() ? preferring(std::move(paths), "Q4_K_M", "Q8_0") : with_tag(paths, quant);
}

std::optional<std::string> choose_projector(std::vector<std::string> paths, const std::string& model) {
  std::erase_if(paths, [](const std::string& path) { return !is_projector_name(path); });
  const auto is_of_another = [&](const std::string& path) { return family_of(path) != family_of(model); };
  if (!std::ranges::all_of(paths, is_of_another)) std::erase_if(paths, is_of_another);
  return preferring(std::move(paths), "F16", "BF16");
}

}  // namespace warmline::workers
