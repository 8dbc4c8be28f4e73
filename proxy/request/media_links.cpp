#include "proxy/request/media_links.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include <fmt/format.h>
#include <openssl/evp.h>

#include "base/clock.hpp"
#include "transcript/json/text.hpp"
#include "workers/calls/download.hpp"

namespace warmline::proxy {
namespace {

constexpr std::uint64_t largest_media_file = 10 * config::mib;  // what an engine that fetches for itself allows
constexpr long media_stall_s = 10;
constexpr double all_media_s = 60;
constexpr std::size_t copies_of_media = 4;  // as it came, in base64, and in a text that grows

// The members of a content part that hold media, and their kinds.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> media_members{
    {{"image_url", "image"}, {"input_audio", "audio"}, {"input_video", "video"}, {"video_url", "video"}}};

void add_links(json::Value part, std::vector<MediaLink>& links) {
  for (const json::Value member : part) {
    const auto* known = std::ranges::find_if(media_members, [&](const auto& m) { return m.first == member.name(); });
    if (known == media_members.end()) continue;
    for (const json::Value field : member) {
      // The engine's own test for a URL.
      if ((field.name() == "url" || field.name() == "data") && field.escaped().starts_with("http"))
        links.push_back({field, known->second});
    }
  }
}

std::string in_base64(std::string_view bytes) {
  std::string text(4 * ((bytes.size() + 2) / 3), '\0');
  EVP_EncodeBlock(static_cast<unsigned char*>(static_cast<void*>(text.data())),
                  static_cast<const unsigned char*>(static_cast<const void*>(bytes.data())),
                  static_cast<int>(bytes.size()));
  return text;
}

// One message for all failures, so that a client cannot learn which private names and ports exist.
Error unfetched(const MediaLink& link) {
  constexpr std::size_t max_quoted = 200;
  const std::string url = json::unescape(json::whole_start(link.url.escaped(), max_quoted));
  const std::string cause = fmt::format(
      "the {} at {} cannot be fetched: it must be at a public address and have at most 10 MiB; or send it in base64",
      link.kind, url);
  return Error(400, "media_unavailable", cause, "messages").about_image(link.kind == "image" ? link.url.escaped() : "");
}

// Holds each file once, in base64.
class MediaFiles {
 public:
  MediaFiles(http::Budget::Share& share, const std::function<bool()>& cancelled)
      : share_(share), cancelled_(cancelled) {}

  const std::string& of(const MediaLink& link) {
    const auto [file, is_new] = files_.try_emplace(link.url.escaped());
    if (is_new) file->second = in_base64(fetch(link));
    return file->second;
  }

 private:
  std::string fetch(const MediaLink& link) {
    std::uint64_t counted = 0;
    std::optional<Error> shortage;
    // libcurl calls this, so it must not throw.
    const auto goes_on = [&](std::uint64_t received) {
      try {
        share_.grow_by(copies_of_media * (received - std::exchange(counted, received)));
      } catch (const Error& error) {
        shortage = error;
      }
      return !shortage && !cancelled_() && watch_.seconds() < all_media_s;
    };
    const workers::DownloadOptions options{.connect_s = media_stall_s,
                                           .stall_s = media_stall_s,
                                           .max_bytes = largest_media_file,
                                           .public_only = true,
                                           .goes_on = goes_on};
    std::ostringstream bytes;
    workers::Downloaded result;
    on_own_thread([&] { result = workers::download(link.url.text(), options, bytes); });
    if (shortage) throw Error(*shortage);
    if (result.end != workers::Downloaded::End::whole || result.status / 100 != 2) throw unfetched(link);
    return std::move(bytes).str();
  }

  http::Budget::Share& share_;
  const std::function<bool()>& cancelled_;
  Stopwatch watch_;
  std::map<std::string_view, std::string> files_;  // by URL
};

}  // namespace

std::vector<MediaLink> media_links(json::Value chat) {
  std::vector<MediaLink> links;
  for (const json::Value message : chat["messages"]) {
    for (const json::Value part : message["content"]) add_links(part, links);
  }
  return links;
}

// A worker that has yet to be probed may turn out to be any engine.
bool needs_media_bytes(const Model& model) {
  const auto is_probed = [](const SharedWorker& worker) { return worker->engine() != nullptr; };
  return model.abilities().preparation == workers::Preparation::tokenized ||
         std::ranges::none_of(*model.workers(), is_probed);
}

std::string with_media_bytes(json::Value chat, const std::vector<MediaLink>& links, std::uint64_t max_bytes,
                             http::Budget::Share& share, const std::function<bool()>& cancelled) {
  MediaFiles files(share, cancelled);
  std::string text;
  const char* copied_to = chat.raw().data();
  std::uint64_t added = 0;
  for (const MediaLink& link : links) {
    const std::string& file = files.of(link);
    added += file.size();
    if (added > max_bytes)
      throw Error(413, "body_too_large", fmt::format("the files that the chat links to take over {} bytes", max_bytes));
    share.grow_by(file.size());
    text.append(copied_to, link.url.raw().data()).push_back('"');
    // Engines tell a file's format by its bytes.
    if (link.url.name() == "url") text += fmt::format("data:{}/unknown;base64,", link.kind);
    text.append(file).push_back('"');
    copied_to = link.url.raw().data() + link.url.raw().size();
  }
  text.append(copied_to, chat.raw().data() + chat.raw().size());
  return text;
}

}  // namespace warmline::proxy
