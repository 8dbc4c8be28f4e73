#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "router/history/history.hpp"
#include "transcript/worker_body.hpp"

namespace warmline::router {

class MemoryRecords final : public Records {
 public:
  std::optional<Record> find(Key key) override {
    return records.contains(key) ? std::optional(records.at(key)) : std::nullopt;
  }
  std::optional<std::string> spelling(Key key) override {
    return spellings.contains(key) ? std::optional(spellings.at(key)) : std::nullopt;
  }
  void put(Key key, const Record& record) override { records[key] = record; }
  void put_spelling(Key key, std::string_view messages) override { spellings[key] = messages; }

  std::map<Key, Record> records;
  std::map<Key, std::string> spellings;
};

// What became of one request.
struct Served {
  Key key;
  std::string tools;     // as the worker got them
  std::string messages;  // likewise, without brackets
  std::string miss;      // "reason@message", or empty
};

// The path of a request through the transcript and the index, with a worker that says what it is told to.
struct Gateway {
  // Without a reply, the turn is aborted.
  Served send(const std::string& body, const std::optional<Reply>& reply = {}) { return send(memory, body, reply); }

  Served send(Records& records, const std::string& body, const std::optional<Reply>& reply = {}) const {
    const json::Outline outline(body);
    const Transcript transcript(outline.root(), 20'000);
    const Canonical canonical = canonicalize(transcript, hasher, rules, tenant, "m");
    History history(transcript, canonical, hasher, records, {keep_sampled, rules.tidied_calls(), true, &rules});
    const std::vector<std::string_view> runs = history.runs();
    const std::string forwarded = worker_body(outline.root(), {runs, history.tools()}).str();
    const json::Outline received(forwarded);
    const std::string_view list = received["messages"].raw();
    Served served{history.links().back().key, std::string(received["tools"].raw()),
                  std::string(list.substr(1, list.size() - 2))};
    if (const auto& miss = history.departure()) {
      served.miss = std::string(name(miss->reason)) + "@" + std::to_string(miss->message);
    }
    std::optional<PendingReply> pending = history.commit({.worker = 1});
    if (reply && pending) pending->commit(*reply);
    return served;
  }

  DriftRules rules;
  bool keep_sampled = true;
  std::string tenant = "tenant";
  Hasher hasher{"secret"};
  MemoryRecords memory;
};

inline std::string joined(const std::vector<std::string>& pieces) {
  std::string out;
  for (const std::string& piece : pieces) out += (out.empty() ? "" : ",") + piece;
  return out;
}

// `fields` ends in a comma.
inline std::string request(const std::vector<std::string>& messages, const std::string& fields = {}) {
  return "{" + fields + R"("messages":[)" + joined(messages) + "]}";
}

inline std::string said(const std::string& role, const std::string& escaped) {
  return R"({"role":")" + role + R"(","content":")" + escaped + "\"}";
}

}  // namespace warmline::router
