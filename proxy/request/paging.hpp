#pragma once

#include "proxy/request/parsing.hpp"
#include "proxy/request/planning.hpp"
#include "router/store/view_store.hpp"

namespace warmline::proxy {

// The page step of a turn. Its decisions are in transcript/paging/.
struct Pager {
  struct Paged {
    std::shared_ptr<workers::Conversation> conversation;  // its view, or itself if it is served whole
    std::string header;                                   // may be empty
  };

  // Whether a conversation has a view, or new content that may be long enough for one. It does not block.
  [[nodiscard]] bool concerns(const Parsed& parsed, const workers::Conversation& conversation) const;
  // Blocks, and throws Error.
  [[nodiscard]] Paged page(const std::shared_ptr<Parsed>& parsed,
                           const std::shared_ptr<workers::Conversation>& conversation,
                           const Cancelled& cancelled) const;

  const RequestParser& parser;
  router::ViewStore& views;
  Metrics& metrics;
};

}  // namespace warmline::proxy
