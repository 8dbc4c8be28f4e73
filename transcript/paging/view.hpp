#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/keys/canonical.hpp"
#include "transcript/paging/passages.hpp"

namespace warmline::paging {

// Left-out lines that came back.
struct Excerpt {
  std::size_t source = 0;  // the earlier edit that left them out
  Span span;
  bool operator==(const Excerpt&) const = default;
};

struct Tally {
  std::size_t sent = 0;  // tokens of the paged texts, as the client sent them
  std::size_t served = 0;
  std::size_t recalled = 0;

  Tally& operator+=(const Tally& other) {
    sent += other.sent;
    served += other.served;
    recalled += other.recalled;
    return *this;
  }
  bool operator==(const Tally&) const = default;
};

// How one text of the client's transcript is served. Clients resend their history, so offsets are enough.
struct Edit {
  Key turn;  // the view key of the last link of the request that made this edit
  std::size_t link = 0;
  std::size_t ordinal = 0;  // among the link's texts
  Key source;               // hash of the text, without what drift rules mask
  Key served;               // hash of what is served in its place
  std::string original;     // the text as first sent, but only if a drift rule lets the client change it
  std::vector<Span> kept;   // none: all of it
  std::vector<Excerpt> excerpts;
  Tally tokens;
  bool operator==(const Edit&) const = default;
};

// One conversation's edits, oldest first.
using View = std::vector<Edit>;

// One key for each link, to store and find views by. They differ by tenant, model, template and context size. They
// leave out the tools, so that a client which adds one is not handed a history that no longer fits.
std::vector<Key> view_keys(const Canonical& canonical, const Hasher& hasher, std::string_view template_id,
                           std::size_t context);

// `kept` with a marker for each gap. The note comes at the first gap, so a start that a worker holds stays as it is.
std::string shortened(std::string_view text, std::span<const Span> kept);

struct Quotation {
  std::string_view text;
  Role role = Role::user;
  Span span;
};

// What is put before a question.
std::string recalled(std::span<const Quotation> quotations);

}  // namespace warmline::paging
