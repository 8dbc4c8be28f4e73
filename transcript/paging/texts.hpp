#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/keys/canonical.hpp"

// What paging reads of a transcript.
namespace warmline::paging {

// A string content or a text part, of a user's message or a tool result.
struct Text {
  std::size_t link = 0;
  std::size_t ordinal = 0;
  Role role = Role::user;
  json::Value value;
  json::Value call;                   // that a tool result answers, if it names one
  std::optional<std::string> masked;  // if a drift rule hides some of it

  [[nodiscard]] std::string_view sent() const { return value.escaped(); }
  // What stays the same from turn to turn.
  [[nodiscard]] std::string_view stable() const { return masked ? *masked : sent(); }
};

// The links since the last reply.
struct NewestTurn {
  std::size_t first = 0;
  std::size_t end = 0;   // after its last message of a user or a tool
  bool readable = true;  // it has only known roles, and each result answers a call
};

// A client's request with its keys. The three members must outlive it.
struct KeyedTranscript {
  const Transcript& transcript;
  const Canonical& canonical;
  const DriftRules& rules;

  // In an order that no respelling of the link changes.
  [[nodiscard]] std::vector<Text> texts(std::size_t link) const;
  [[nodiscard]] std::vector<Text> texts(std::size_t first, std::size_t end) const;
  [[nodiscard]] NewestTurn newest_turn() const;
};

}  // namespace warmline::paging
