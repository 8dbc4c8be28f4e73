#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "proxy/http/budget.hpp"
#include "proxy/models/model.hpp"
#include "transcript/json/outline.hpp"

// Some engines fetch whatever URL a chat names, from loopback and private networks too. A check of the
// URL alone would miss redirects, and names that resolve differently the next time. So warmline fetches the file, and
// the engine gets its bytes.
namespace warmline::proxy {

// The URL of an image, a sound or a video in a chat body.
struct MediaLink {
  json::Value url;
  std::string_view kind;  // as in a media type
};

// In the order of the text.
[[nodiscard]] std::vector<MediaLink> media_links(json::Value chat);

// Whether the model's workers are to be given bytes in place of URLs.
[[nodiscard]] bool needs_media_bytes(const Model& model);

// The chat with each link's file in its place. The files may add `max_bytes`, and count against `share`. Blocks, and
// throws Error, which names the link that failed.
[[nodiscard]] std::string with_media_bytes(json::Value chat, const std::vector<MediaLink>& links,
                                           std::uint64_t max_bytes, http::Budget::Share& share,
                                           const std::function<bool()>& cancelled);

}  // namespace warmline::proxy
