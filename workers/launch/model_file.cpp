#include "workers/launch/model_file.hpp"

#include <algorithm>
#include <fstream>
#include <functional>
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

std::uint64_t header_number(const GgufHeader& header, const std::string& key) {
  const auto found = header.numbers.find(key);
  return found == header.numbers.end() || found->second.empty() ? 0 : found->second.front();
}

// An MTP head has its model's architecture, and a whole model may carry such a head too. The blocks tell them apart.
bool is_draft_head(const GgufHeader& header) {
  const std::string architecture = header.text("general.architecture");
  if (architecture == "eagle3" || architecture == "dflash" || architecture.ends_with("-assistant")) return true;
  return !header.own("target_layers").empty() ||
         (header.has_mtp_head && !header.has_first_block && header_number(header, "split.count") <= 1);
}

// Today's converter states the model's width as projection_dim. Older ones wrote 0 or a number of the encoder's there,
// and then the width is one of the tensors' dimensions.
std::set<std::uint64_t> projector_widths(const GgufHeader& header) {
  std::set<std::uint64_t> widths = header.outer_dimensions;
  for (const std::string sense : {"clip.vision.", "clip.audio."}) {
    const std::uint64_t stated = header_number(header, sense + "projection_dim");
    if (header.outer_dimensions.contains(stated) && stated != header_number(header, sense + "embedding_length"))
      return {stated};
    if (stated > 0) widths.insert(stated);
  }
  return widths;
}

FileKind kind_of(const GgufHeader& header) {
  constexpr std::uint64_t rank_pooling = 4;
  const std::string type = header.text("general.type");
  if (header.text("general.architecture") == "clip" || type == "mmproj") return FileKind::projector;
  if (type == "adapter" || type == "imatrix") return FileKind::other;
  if (is_draft_head(header)) return FileKind::draft;
  const std::uint64_t pooling = header.own_number("pooling_type");
  if (pooling == rank_pooling || header.has_classifier) return FileKind::reranking;
  const bool looks_both_ways = header.own("attention.causal") == std::vector<std::uint64_t>{0};
  return (pooling > 0 && pooling < rank_pooling) || looks_both_ways ? FileKind::embedding : FileKind::chat;
}

GgufHeader header_or_blank(std::istream& file) {
  try {
    return read_gguf(file);
  } catch (const std::runtime_error&) {
    // Unless it ends too soon, a newer engine may read it, and will say why if not.
    return {.least_bytes = file.eof() ? UINT64_MAX : 0};
  }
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
  file.clear();
  return header_or_blank(file.seekg(0));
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

// Such a word is only a hint: NAME-MTP-Q4_K_M.gguf may be a whole model that carries its head.
bool hints_at_draft(const std::string& path) {
  static const RE2 word(R"((?i)(^|[-./_])(mtp|dflash|eagle3?|dspark|assistant|draft)[-./_])", RE2::Latin1);
  return RE2::PartialMatch(path, word);
}

template <typename Test>
std::vector<std::string> paths_that(std::vector<std::string> paths, Test holds) {
  std::erase_if(paths, [&](const std::string& path) { return !holds(path); });
  std::ranges::sort(paths);
  return paths;
}

// Unless that would leave none.
template <typename Test>
void narrow_to(std::vector<std::string>& paths, Test holds) {
  if (std::ranges::any_of(paths, holds)) paths = paths_that(std::move(paths), holds);
}

std::optional<std::string> with_quant(const std::vector<std::string>& paths, std::string_view quant) {
  return quant.empty() ? preferring(paths, "Q4_K_M", "Q8_0") : with_tag(paths, quant);
}

}  // namespace

bool ModelFile::fits(const ModelFile& model) const {
  return widths.empty() || model.widths.empty() || widths.contains(*model.widths.begin());
}

ModelFile describe_model(const GgufHeader& header) {
  ModelFile model{.kind = kind_of(header),
                  .trained_context = header.own_number("context_length"),
                  .pools = header.own_number("pooling_type") > 0};
  if (model.kind == FileKind::projector) {
    model.widths = projector_widths(header);
  } else if (const std::uint64_t width = header.own_number("embedding_length"); width > 0) {
    model.widths = {width};
  }
  return model;
}

ModelFile inspect_model(const std::filesystem::path& file, std::string_view role) {
  const GgufHeader header = read_header(file, role);
  ModelFile model = describe_model(header);
  if (const SplitName name = split_name(file); name.part != 1)
    throw std::runtime_error(
        fmt::format("the {} {} is a later part of a split file; name the first", role, file.string()));
  for (const std::string& part : parts_of(file)) {
    std::error_code error;
    const std::uint64_t size = std::filesystem::file_size(part, error);
    if (error) throw std::system_error(error, fmt::format("cannot read {}, a part of the {}", part, role));
    model.bytes += size;
    std::ifstream in(part, std::ios::binary);
    if (size < (part == file.native() ? header.least_bytes : header_or_blank(in).least_bytes)) model.is_cut_off = true;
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

std::string first_part_of(const std::string& file) {
  const SplitName name = split_name(file);
  return name.parts > 0 ? fmt::format("{}-00001-of-{:05}.gguf", name.stem, name.parts) : file;
}

std::string model_name_of(const std::filesystem::path& file) {
  const SplitName name = split_name(file.filename());
  return name.parts > 0 ? name.stem : file.stem().string();
}

bool is_gguf_name(const std::filesystem::path& file) { return lowercase(file.extension().string()) == ".gguf"; }

bool is_projector_name(const std::filesystem::path& file) {
  return is_gguf_name(file) && lowercase(file.filename().string()).find("mmproj") != std::string::npos;
}

bool is_draft_name(const std::filesystem::path& file) {
  static const RE2 head("(?i)^(mtp|dflash|eagle3|dspark)-", RE2::Latin1);
  return is_gguf_name(file) && split_name(file).part == 1 && RE2::PartialMatch(file.filename().string(), head);
}

bool is_model_name(const std::filesystem::path& file) {
  static const RE2 matrix(R"((?i)^imatrix|\.imatrix\.gguf$)", RE2::Latin1);
  return is_gguf_name(file) && !is_projector_name(file) && !is_draft_name(file) && split_name(file).part == 1 &&
         !RE2::PartialMatch(file.filename().string(), matrix);
}

std::string family_of(const std::filesystem::path& file) {
  static const RE2 noise(R"(mmproj|\bmodel\b|\b(ud-)?([it]?q\d\w*|i1|b?f(p)?(16|32)|(mx|nv)fp4\w*)\b)", RE2::Latin1);
  std::string name = lowercase(model_name_of(file));
  RE2::GlobalReplace(&name, noise, "");
  std::erase_if(name, [](char c) { return c == '-' || c == '_' || c == '.' || c == ' '; });
  return name;
}

std::optional<std::string> choose_model(std::vector<std::string> paths, std::string_view quant) {
  paths = paths_that(std::move(paths), is_model_name);
  if (auto plain = with_quant(paths_that(paths, std::not_fn(hints_at_draft)), quant)) return plain;
  return with_quant(paths, quant);
}

std::optional<std::string> choose_draft(std::vector<std::string> paths, std::string_view quant) {
  std::vector<std::string> heads = paths_that(paths, is_draft_name);
  const std::vector<std::string> models = paths_that(std::move(paths), is_model_name);
  if (is_gguf_name(quant)) {
    heads.insert(heads.end(), models.begin(), models.end());
    return with_tag(heads, quant);
  }
  if (heads.empty() && !std::ranges::all_of(models, hints_at_draft)) heads = paths_that(models, hints_at_draft);
  if (heads.empty()) return with_quant(models, quant);
  for (const std::string_view tag : std::initializer_list<std::string_view>{quant, "mtp", "dspark", "dflash"}) {
    if (!tag.empty()) narrow_to(heads, [&](const std::string& path) { return with_tag({path}, tag).has_value(); });
  }
  return with_quant(heads, "");
}

std::optional<std::string> choose_projector(std::vector<std::string> paths, const std::string& model) {
  paths = paths_that(std::move(paths), is_projector_name);
  narrow_to(paths, [&](const std::string& path) { return family_of(path) == family_of(model); });
  const std::filesystem::path folder = std::filesystem::path(model).parent_path();
  narrow_to(paths, [&](const std::filesystem::path& path) { return path.parent_path() == folder; });
  return preferring(std::move(paths), "F16", "BF16");
}

}  // namespace warmline::workers
