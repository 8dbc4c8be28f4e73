// All that a front and a host tell each other, with how each part is written and read.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/http/message.hpp"
#include "router/history/miss.hpp"
#include "workers/conversation.hpp"
#include "workers/model_names.hpp"

// The front translates a request to a chat completion and changes nothing in its transcript, so that the host alone
// continues and pages it.
namespace warmline::workers::host {

inline constexpr std::string_view status_route = "/v1/warmline/host";
inline constexpr std::string_view handover_route = "/v1/warmline/handover/";  // a verb follows

struct ModelStatus {
  std::string id;
  std::vector<std::string> aliases;
  ModelNames names;
  std::size_t load = 0;
  std::size_t capacity = 0;
  std::size_t context = 0;
  std::string kind;
};

// The answer at the status route.
struct HostStatus {
  // Throws Error.
  static HostStatus decode(std::string text);
  [[nodiscard]] std::string encode() const;

  std::string host;
  std::string process;
  std::string version;
  bool is_draining = false;
  bool takes_tenants = false;  // from the front that asks
  bool hands_over = false;     // to that front
  std::vector<ModelStatus> models;
};

// The headers with which a front sends a turn.
struct FrontHeaders {
  // Nothing unless the request is a front's. The views are of the head.
  static std::optional<FrontHeaders> read(const http::Head& head);
  [[nodiscard]] http::Fields write() const;

  std::string_view request_id;
  std::string_view tenant;
  std::string_view cache_group;
  bool continues_reply = false;
  std::optional<config::Priority> priority;
  FrontKeys keys;
};

// Clients use this header too: a request opts out of paging with it, and a response tells what was done.
inline constexpr std::string_view paging_header = "X-Warmline-Paging";
[[nodiscard]] std::string_view paging_in(const http::Head& head);

// The headers in which a response tells how its turn was served.
struct TurnHeaders {
  static TurnHeaders read(const http::Head& head);
  void write(http::Fields& fields) const;

  // The views are of whatever it was made from.
  std::string_view worker;
  std::string_view engine;  // the worker's own worker, if it is a host
  std::optional<router::Source> source;
  std::optional<router::Miss> miss;
  std::string_view paging;
  // Only a front is told these.
  std::optional<std::size_t> prompt_tokens;
  std::optional<std::size_t> saved;
  std::string_view error;
};

// The steps of a move. A front lists a host's conversations, exports one and reads its snapshot. On another host it
// imports that, writes the snapshot and finishes. Then it has the first host forget it, and at last says it is done.
// With `recover`, a host takes a conversation from the remote tier instead.
enum class Verb : std::uint8_t { list, export_copy, read, import_copy, write, finish, forget, done, purge, recover };

// One step, apart from its body.
struct Step {
  // `verb` is the end of the request's path. Throws Error.
  static Step read(std::string_view verb, const http::Head& head);
  [[nodiscard]] std::string target() const;
  [[nodiscard]] http::Fields headers() const;

  Verb verb = Verb::list;
  FrontKeys keys;
  bool head_only = false;              // just the system prompt and tools
  std::string upload;                  // to write or finish
  std::uint64_t offset = 0;            // to read or write at, in the snapshot's blocks laid end to end
  std::uint64_t size = 0;              // to read
  std::optional<std::string> tenant;   // to purge
  std::optional<std::uint64_t> age_s;  // the least of what is purged
  std::string model_name;
};

// The answer to `list`.
struct Listing {
  struct Entry {
    FrontKeys keys;
    std::string tenant;
  };

  static Listing decode(std::string text);
  [[nodiscard]] std::string encode() const;

  std::vector<Entry> conversations;
  bool has_turns = false;  // under way, on a host that is shutting down
};

struct Extent {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

// The answer to `import_copy`, `finish` and `recover`.
struct Receipt {
  enum class State : std::uint8_t { unfit, held, arriving, wanted };

  static Receipt decode(std::string text);
  [[nodiscard]] std::string encode() const;

  // The pieces that are left to carry, of a snapshot of this size.
  [[nodiscard]] std::vector<Extent> pieces(std::uint64_t bytes) const;

  State snapshot = State::unfit;
  std::string upload;        // where one that is wanted goes
  std::vector<Extent> held;  // of one that is wanted: the parts that the host has already, in order
};

// Whether the answer to `purge`, which is the admin API's, says that nothing is left.
[[nodiscard]] bool is_purged_whole(std::string answer);

}  // namespace warmline::workers::host
