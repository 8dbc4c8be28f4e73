#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <yaml-cpp/yaml.h>

#include "config/load.hpp"

namespace warmline::config {

// The file being read.
struct Source {
  std::string name;
  std::filesystem::path folder;
  EnvLookup env;
  EngineNames engines;
  std::map<std::string, int> lines;  // by key path, such as "models[0].name"
  std::vector<std::string> errors;
  std::set<std::string> refused;  // the paths that have an error

  // Keeps an error for the end, unless there are too many already.
  void keep(std::string error);
  // Keeps a finding as an error, unless an earlier error at, above or below its path may be the cause.
  void note(const Finding& finding);
  [[noreturn]] void fail(int line, std::string_view cause) const;

  // The error's text. It names the key's line or, for a key that the file leaves out, the line of its nearest section.
  [[nodiscard]] std::string error_at(const std::string& path, std::string_view cause) const;
};

// A YAML node that knows its place in the file. Accessors throw ConfigError on a node of another type.
class Value {
 public:
  Value(const YAML::Node& node, Source& source) : node_(node), source_(&source) {}
  Value(const Value&) = default;
  Value& operator=(const Value&) = delete;  // assigning a YAML::Node rewrites the document
  ~Value() = default;

  [[nodiscard]] const Source& source() const { return *source_; }
  [[nodiscard]] const std::string& key() const { return key_; }
  [[nodiscard]] bool is_null() const { return node_.IsNull(); }
  [[nodiscard]] bool is_scalar() const { return node_.IsScalar(); }
  [[nodiscard]] bool is_quoted() const { return node_.Tag() != "?"; }  // or a block, or tagged
  [[nodiscard]] bool is_list() const { return node_.IsSequence(); }
  [[nodiscard]] bool is_empty_section() const { return node_.IsMap() && node_.size() == 0; }

  [[nodiscard]] std::string text() const { return expanded(false); }  // with ${ENV} and ${file:PATH} expanded
  // A command line, or a list of words, lists and lines of flags. In these, ${PORT} is the placeholder for a port.
  [[nodiscard]] std::vector<std::string> words() const;
  [[nodiscard]] std::filesystem::path path() const;
  [[nodiscard]] std::vector<Value> items() const;

  // Leaves out duplicates and keys outside `known`, with an error each. With no `known`, any key passes.
  // The top level may also have keys that start with "x-", to hold anchors. They are left out too.
  // Members merged in with "<<" come first, so that later ones win.
  [[nodiscard]] std::vector<Value> members(const std::vector<std::string_view>& known) const;

  [[noreturn]] void fail(std::string_view cause) const;
  // Calls `parser`, and blames this value for a ConfigError that the parser throws.
  auto parse(const std::string& written, auto parser) const {
    try {
      return parser(written);
    } catch (const ConfigError& error) {
      fail(error.what());
    }
  }
  // Keeps the error if reading this value fails, so that the rest of the file is still read.
  void attempt(const std::function<void()>& read) const;

 private:
  [[nodiscard]] std::string expanded(bool has_port) const;
  void add_words(std::size_t depth, std::vector<std::string>& words) const;
  [[nodiscard]] Value child(const YAML::Node& node, std::string path, int line) const;
  [[nodiscard]] std::string variable(std::string_view reference) const;
  [[nodiscard]] std::string file_text(std::string_view written) const;
  [[nodiscard]] std::filesystem::path resolved(std::string_view text) const;

  YAML::Node node_;
  Source* source_;
  std::string path_;
  std::string key_;
};

// Throws ConfigError unless `yaml` is one well-formed document.
[[nodiscard]] Value parse_document(std::string_view yaml, Source& source);

}  // namespace warmline::config
