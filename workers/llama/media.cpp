#include "workers/llama/media.hpp"

#include <fmt/format.h>

#include "transcript/json/digest.hpp"
#include "transcript/json/text.hpp"

namespace warmline::workers::llama {
namespace {

constexpr std::string_view name_opening = "<__part_";

std::string name_of(Key digest) { return fmt::format("{}{}__>", name_opening, digest.hex()); }

}  // namespace

// A PPM file: a header of 15 bytes for 48 by 48 pixels, and then four letters for each pixel.
const std::string& sample_image() {
  static const std::string image = [] {
    constexpr std::size_t side = 48;
    std::string text = "UDYgIDQ4IDQ4ICAyNTUK";
    for (std::size_t pixel = 0; pixel < side * side; ++pixel) text += pixel % 7 < 3 ? "4EAg" : "IIDg";
    return text;
  }();
  return image;
}

std::string sample_image_part() {
  return fmt::format(R"({{"type":"image_url","image_url":{{"url":"data:image/x-portable-pixmap;base64,{}"}}}})",
                     sample_image());
}

// Under resume rules, a slot must be brought to a given position, which an image may keep it from.
Media::Media(const LlamaEngine& engine, const Conversation& conversation)
    : engine_(engine),
      scope_(conversation.scope),
      is_counted_(!engine.can.slot.sight.empty() && !engine.constraints().has_resume_rules) {
  for (const router::ServedLink& link : conversation.history.value().links()) {
    for (Part& part : link.media ? parts_of(link.json) : std::vector<Part>()) {
      is_counted_ = is_counted_ && part.is_image;
      std::string name = name_of(part.digest);
      parts_.emplace(std::move(name), std::move(part));
    }
  }
  if (parts_.empty()) return;
  Part sample = std::move(parts_of(fmt::format(R"({{"content":[{}]}})", sample_image_part())).front());
  sample_name_ = name_of(sample.digest);
  parts_.emplace(sample_name_, std::move(sample));
}

// The engine takes each of these types for one file.
std::vector<Media::Part> Media::parts_of(std::string_view messages) const {
  const json::Document list(fmt::format("[{}]", messages));
  std::vector<Part> parts;
  for (const json::Value message : list.root()) {
    for (const json::Value part : message["content"]) {
      const std::string_view type = part["type"].escaped();
      if (type != "image_url" && type != "input_audio" && type != "input_video" && type != "video_url") continue;
      const Key digest = json::digest(engine_.services.hasher, part[type] ? part[type] : part);
      parts.push_back({std::string(part.raw()), digest, type == "image_url"});
    }
  }
  return parts;
}

std::string Media::named(std::string rendering, const Runs& runs) const {
  if (empty()) return rendering;
  const std::string& marker = engine_.can.media_marker;
  std::string text;
  std::size_t from = 0;
  for (const std::string_view run : runs) {
    for (const Part& part : parts_of(run)) {
      const std::size_t at = rendering.find(marker, from);
      if (at == std::string::npos) throw declined("the chat template leaves out an image or a sound", 400);
      text.append(rendering, from, at - from).append(name_of(part.digest));
      from = at + marker.size();
    }
  }
  if (rendering.find(marker, from) != std::string::npos) throw declined("the prompt has a stray media marker", 400);
  return text.append(rendering, from);
}

std::vector<Media::Piece> Media::split(std::string_view text) const {
  std::vector<Piece> pieces;
  std::size_t from = 0;
  for (std::size_t at = empty() ? std::string_view::npos : text.find(name_opening); at != std::string_view::npos;
       at = text.find(name_opening, at + 1)) {
    const auto found = parts_.find(text.substr(at, sample_name_.size()));
    if (found == parts_.end()) continue;
    pieces.push_back({text.substr(from, at - from), &found->second});
    from = at + sample_name_.size();
  }
  pieces.push_back({text.substr(from)});
  return pieces;
}

std::string Media::lightened(std::string_view text) const {
  std::string light;
  for (const auto& [words, part] : split(text)) {
    light += words;
    if (part != nullptr) light += part->is_image ? sample_name_ : name_of(part->digest);
  }
  return light;
}

std::string Media::content(std::string_view text) const {
  const std::vector<Piece> pieces = split(text);
  if (pieces.size() == 1) return json::quote_escaped(text);
  json::Array list;
  for (const auto& [words, part] : pieces) {
    if (!words.empty()) list.add(json::Object().text("type", "text").escaped("text", words));
    if (part != nullptr) list.raw(part->json);
  }
  return list.str();
}

std::string_view Media::after_last(std::string_view text) const { return split(text).back().text; }

void Media::require_readable(bool afresh, const CallOptions& options) const {
  for (const auto& named_part : parts_) {
    const Part& part = named_part.second;
    if (named_part.first == sample_name_) continue;
    if (const auto refusal = if_declined([&] { static_cast<void>(count(part, afresh, options)); }))
      throw refusal->about_image(json::Outline::lenient(part.json)["image_url"]["url"].escaped());
  }
}

// The engine tokenizes the text between two markers by itself.
Tokens Media::tokenize(std::string_view text, bool whole, const CallOptions& options) const {
  if (empty()) return engine_.client.tokenize(text, whole, options);
  Tokens tokens;
  for (const auto& [words, part] : split(text)) {
    const Tokens read = engine_.client.tokenize(words, std::exchange(whole, false), options);
    tokens.insert(tokens.end(), read.begin(), read.end());
    if (part != nullptr)
      tokens.insert(tokens.end(), count(*part, false, options),
                    unknown_token - 1 - static_cast<Token>(part->digest.low >> 34U));
  }
  return tokens;
}

// With the tokens that the projector puts around it.
std::size_t Media::count(const Part& part, bool afresh, const CallOptions& options) const {
  const std::string& sight = engine_.can.slot.sight;
  if (sight.empty() || !part.is_image) return image_tokens;
  const Key key = Digest(engine_.services.hasher).add(scope_).add(part.digest).add(sight).key();
  if (const auto known = engine_.services.texts.image_sizes.find(key); known && !afresh) return *known;

  const auto chat = [](std::string_view image) {
    return fmt::format(R"({{"messages":[{{"role":"user","content":[{}]}}]}})", image);
  };
  const Client& client = engine_.client;
  const std::string rendering = client.render(chat(sample_image_part()), options);
  const std::string& marker = engine_.can.media_marker;
  const std::size_t around =
      client.tokenize(std::string_view(rendering).substr(0, rendering.find(marker)), true, options).size() +
      client.tokenize(splice::after(rendering, marker).value_or(""), false, options).size();
  const std::size_t size = std::max(client.count_chat(chat(part.json), options), around + 1) - around;
  engine_.services.texts.image_sizes.put(key, std::make_shared<const std::size_t>(size), 1);
  return size;
}

}  // namespace warmline::workers::llama
