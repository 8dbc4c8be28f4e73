#include "workers/batching/offload/weights_name.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <sstream>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/random_hex.hpp"
#include "transcript/json/writer.hpp"
#include "workers/launch/listener.hpp"

namespace warmline::workers::batching {
namespace {

// Unlikely text, on which a fine-tuned model differs most from its base. It is too short for a cache to store it.
constexpr std::string_view fingerprint_text =
    "Violet 73 owls def sum(): über 東京, sorry; SELECT moss & Q4 tax? No: 9+8=é";
// Of the mean difference. Logprobs vary a little with the requests that share their batch.
constexpr double fingerprint_tolerance = 0.02;
constexpr std::size_t least_logprobs = 8;
constexpr std::size_t most_logprobs = 128;
constexpr std::size_t most_known_bytes = 32768;

Key labelled(const Services& services, const Endpoint& endpoint) {
  const std::string& label = endpoint.config.duties.cache.weights;
  return label.empty() ? Key{} : Digest(services.replicas.hasher).add("weights").add(label).key();
}

Key name_in(std::string_view line) { return Key::from_hex(line.substr(0, line.find(' '))).value_or(Key{}); }

std::optional<std::string> last_value(std::span<const std::string> command,
                                      std::initializer_list<std::string_view> flags) {
  std::optional<std::string> value;
  for (std::size_t i = 1; i < command.size(); ++i) {
    if (std::ranges::count(flags, command[i - 1]) > 0) value = command[i];
  }
  return value;
}

// The weights that have been seen, in this process's store and, where replicas have to agree, in Valkey.
class KnownWeights {
 public:
  KnownWeights(const Services& services, Key list, router::Valkey* valkey)
      : services_(services), list_(list), valkey_(valkey) {}

  [[nodiscard]] bool has(const Fingerprint& fingerprint) const {
    return find_alike(shared() + services_.store.note(list_), fingerprint).has_value();
  }

  // The first weights that are ever seen are called `first`, if that is given.
  [[nodiscard]] Key name(const Fingerprint& fingerprint, std::optional<Key> first) const {
    static Semaphore naming;  // workers that start together have to get one name
    const Semaphore::Pass pass = naming.enter();
    const std::string theirs = shared();
    const std::string own = services_.store.note(list_);
    const std::string all = theirs + own;
    const std::string numbers = fmt::format("{:.3f}", fmt::join(fingerprint, " "));
    const Key fresh = all.empty() && first ? *first : Digest(services_.replicas.hasher).add(list_).add(numbers).key();
    std::string line(find_alike(all, fingerprint).value_or(""));
    if (line.empty()) line = fmt::format("{} {}\n", fresh.hex(), numbers);
    if (valkey_ != nullptr && !find_alike(theirs, fingerprint)) {
      valkey_->call({"RPUSH", valkey_key(), line});
      valkey_->call({"LTRIM", valkey_key(), "-64", "-1"});
      line = std::string(find_alike(shared(), fingerprint).value_or(line));  // another replica may have been quicker
    }
    if (own.find(line) == std::string::npos) {
      const std::string kept = line + own;
      services_.store.put_note(list_, kept.substr(0, kept.rfind('\n', most_known_bytes) + 1));
    }
    return name_in(line);
  }

 private:
  [[nodiscard]] std::string valkey_key() const { return "warmline:weights:" + list_.hex(); }
  [[nodiscard]] std::string shared() const {
    const router::Valkey::Reply lines =
        valkey_ != nullptr ? valkey_->call({"LRANGE", valkey_key(), "0", "-1"}) : std::nullopt;
    return lines ? fmt::format("{}", fmt::join(*lines, "")) : "";
  }

  const Services& services_;
  Key list_;
  router::Valkey* valkey_;
};

// A salt that was never used keeps every cache out of the answer.
Fingerprint take_fingerprint(const Services& services, const Endpoint& endpoint, std::string_view model) {
  json::Object body;
  body.text("model", model).text("prompt", fingerprint_text).text("cache_salt", random_hex(16));
  body.flag("echo", true).number("logprobs", 1).number("max_tokens", 1).number("temperature", 0);
  try {
    const HttpReply reply =
        endpoint.http(services.settings->timeouts).post("/v1/completions", body.str(), services.for_probe());
    if (reply.status == 429 || reply.status == 503) throw declined("it is too busy to be probed");
    return reply.status == 200 ? read_fingerprint(json::Outline::lenient(reply.body).root()) : Fingerprint();
  } catch (const Error& error) {
    if (error.fault() != Fault::silent) throw;
    return {};
  }
}

}  // namespace

Fingerprint read_fingerprint(json::Value completion) {
  constexpr double least_logprob = -1e4;
  Fingerprint numbers;
  for (const json::Value logprob : completion["choices"].first()["logprobs"]["token_logprobs"]) {
    if (const std::optional<double> number = logprob.number(); number && numbers.size() < most_logprobs)
      numbers.push_back(std::clamp(*number, least_logprob, 0.0));
  }
  return numbers.size() < least_logprobs ? Fingerprint() : numbers;
}

std::optional<std::string_view> find_alike(std::string_view known, const Fingerprint& fingerprint) {
  for (std::size_t end = 0; (end = known.find('\n')) != std::string_view::npos; known.remove_prefix(end + 1)) {
    std::istringstream words{std::string(known.substr(0, end))};
    std::string name;
    words >> name;
    std::size_t count = 0;
    double distance = 0;
    for (double number = 0; words >> number; ++count)
      distance += count < fingerprint.size() ? std::abs(number - fingerprint[count]) : 0;
    if (Key::from_hex(name) && count == fingerprint.size() &&
        distance < fingerprint_tolerance * static_cast<double>(count))
      return known.substr(0, end + 1);
  }
  return std::nullopt;
}

std::optional<Key> name_by_logprobs(const Services& services, const Endpoint& endpoint, std::string_view model) {
  if (const Key label = labelled(services, endpoint)) return label;
  const Key list = Digest(services.replicas.hasher).add("weights").add(endpoint.model->config.name).key();
  const KnownWeights known(services, list, services.replicas.valkey);
  const Fingerprint fingerprint = take_fingerprint(services, endpoint, model);
  if (fingerprint.empty()) return std::nullopt;
  // A crowded batch may have blurred it, and a needless new name loses the whole cache.
  const Fingerprint second = known.has(fingerprint) ? Fingerprint() : take_fingerprint(services, endpoint, model);
  return known.name(second.empty() ? fingerprint : second, std::nullopt);
}

Key name_by_file(const Services& services, const Endpoint& endpoint, const EngineTraits& traits) {
  const Key label = labelled(services, endpoint);
  const config::Address& address = endpoint.config.url.address;
  const std::optional<Listener> engine =
      !label && !traits.usual_weights.empty() && address.is_loopback() ? find_listener(address.port) : std::nullopt;
  if (!engine) return label;
  const std::optional<std::string> folder = last_value(engine->command, {"--kv-disk-dir"});
  const std::string weights =
      last_value(engine->command, {"-m", "--model"}).value_or(std::string(traits.usual_weights));
  const std::optional<StampedFile> file = folder ? StampedFile::of(engine->sees(weights)) : std::nullopt;
  if (!folder || !file) return {};
  // An engine keeps the weights of a file that has been replaced, so those are known by its own start.
  constexpr Seconds clock_tolerance{1};
  const bool is_replaced = file->changed > engine->started + clock_tolerance;
  std::error_code ignored;
  const Seconds modified = std::filesystem::last_write_time(file->path, ignored).time_since_epoch();
  const Fingerprint fingerprint = is_replaced ? Fingerprint{std::round(engine->started.count())}
                                              : Fingerprint{static_cast<double>(file->bytes), modified.count()};
  const Key list = Digest(services.replicas.hasher).add("weights").add("folder").add(*folder).key();
  return KnownWeights(services, list, nullptr).name(fingerprint, Key{});
}

}  // namespace warmline::workers::batching
