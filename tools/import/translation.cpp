#include "tools/import/translation.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/ascii.hpp"
#include "config/load.hpp"
#include "config/units.hpp"
#include "tools/import/checks.hpp"
#include "tools/import/commands.hpp"
#include "tools/import/filters.hpp"
#include "tools/import/groups.hpp"
#include "tools/import/macros.hpp"
#include "tools/import/shared_args.hpp"

namespace warmline::cli::importing {
namespace {

constexpr std::size_t macro_budget = 16 * config::mib;
constexpr std::size_t most_names = 4096;

// The keys that are carried over, or that have nothing to say to warmline.
constexpr std::string_view known_file_keys =
    " models macros profiles groups matrix routing hooks peers selectors apiKeys globalTTL healthCheckTimeout "
    "unloadTimeout "
    "startPort includeAliasesInList ";
constexpr std::string_view known_model_keys =
    " cmd cmdStop proxy env checkEndpoint useModelName unloadTimeout ttl aliases filters macros name description ";
constexpr std::string_view known_peer_keys = " proxy apiKey models filters ";

void note_other_keys(const Tree& section, std::string_view known, Notes& notes) {
  std::vector<std::string> keys;
  for (const Tree& member : section.children) {
    const bool is_unset =
        member.children.empty() && (member.text.empty() || member.text == "0" || member.text == "false");
    if (!is_unset && !member.key.starts_with("x-") && known.find(" " + member.key + " ") == std::string_view::npos)
      keys.push_back(member.key);
  }
  if (!keys.empty()) notes.push_back(fmt::format("Left out, with no counterpart: {}.", fmt::join(keys, ", ")));
}

void note_undefined(const Macros& macros, Notes& notes) {
  for (const std::string& name : macros.undefined()) {
    notes.push_back(fmt::format("${{{}}} is no macro, so it is {}.", name,
                                is_word(name, "_") ? "read from the environment" : "kept as text"));
  }
}

// One model of the new config.
struct Entry {
  std::string id;
  Tree source;  // with its macros expanded
  Tree model = Tree::map();
  std::vector<OtherName> others;
  std::set<std::string> used_macros;
  Notes notes;

  [[nodiscard]] bool is_launched() const { return !model["launch"].is_null(); }
};

class Translation {
 public:
  explicit Translation(const Tree& file) : written_(file), macros_(file["macros"], budget_) {
    for (const Tree& member : file.children) {
      if (member.key != "models" && member.key != "macros") file_.children.push_back(macros_.expand(member));
    }
  }

  Imported run() {
    note_other_keys(file_, known_file_keys, notes_);
    note_undefined(macros_, notes_);
    if (std::ranges::any_of(file_["profiles"].children, &Tree::is_map))
      notes_.emplace_back("The profiles are left out. To point a name at another model, move its alias and reload.");
    if (!file_["routing"]["scheduler"]["settings"]["fifo"]["priority"].children.empty())
      notes_.emplace_back("The models' priorities are left out: in warmline, only tenants have one.");
    for (const Tree& model : written_["models"].children) add_model(model);
    for (const Tree& peer : file_["peers"].children) add_peer(peer);
    if (entries_.size() > most_models) throw config::ConfigError(fmt::format("it has over {} models", most_models));
    gather_names();
    std::erase_if(entries_, [&](Entry& entry) { return !finish(entry); });
    if (entries_.empty()) throw config::ConfigError(fmt::format("no model is left. {}", fmt::join(notes_, " ")));

    add_tenants();
    add_engine();
    add_loading();
    add_shared_args();
    note_relative_paths();
    return result();
  }

 private:
  void add_model(Tree model) {
    Macros macros = macros_.for_model(written_["models"][model.key]);
    // A macro in a comment must not expand, since its later lines would be no comment.
    for (const char* key : {"cmd", "cmdStop"})
      model.set_unless_empty(key, Tree::string(without_comment_lines(model[key].text)));
    model.erase("macros");
    Entry entry{.id = as_literal(model.key), .source = macros.expand(model)};
    for (Tree& params : entry.source.section("filters").section("setParamsByID").children)
      params.key = macros.expand(params.key);
    if (const std::string& own = entry.source["unloadTimeout"].text; own.empty() || own == "0")
      entry.source.set("unloadTimeout", file_["unloadTimeout"]);
    entry.used_macros = macros.used();
    note_undefined(macros, entry.notes);
    note_other_keys(model, known_model_keys, entry.notes);
    entries_.push_back(std::move(entry));
  }

  void add_peer(const Tree& peer) {
    Notes notes;
    note_other_keys(peer, known_peer_keys, notes);
    if (peer["proxy"].text.starts_with("https:"))
      notes.emplace_back(
          "warmline checks a server's health every second (timeouts.health_interval), even a paid one's.");
    for (const std::string& name : peer["models"].texts()) {
      if (entries_.size() > most_models) return;
      Entry entry{.id = as_literal(peer.key) + "/" + name, .notes = notes};
      if (std::ranges::count(entries_, entry.id, &Entry::id) > 0) continue;
      Tree worker = Tree::map();
      worker.set("url", Tree::string(peer["proxy"].text));
      worker.set_unless_empty("api_key", Tree::string(peer["apiKey"].text));
      worker.set("model", Tree::string(name));
      entry.model.set("workers", {.kind = Tree::Kind::list, .children = {worker}});
      entry.source.set("filters", peer["filters"]);
      peers_of_[name].push_back(entries_.size());
      entries_.push_back(std::move(entry));
    }
  }

  // A name stays with the first model that has it.
  bool give_name(std::size_t entry, std::string_view written, const std::string& acts_as) {
    const std::string name(trim(written));
    if (owners_.size() > most_names) throw config::ConfigError(fmt::format("it has over {} names", most_names));
    const auto [owner, is_new] = owners_.try_emplace(name, entry);
    if (is_new) entries_[entry].others.push_back({name, acts_as});
    return owner->second == entry;
  }

  void gather_names() {
    for (std::size_t i = 0; i < entries_.size(); ++i) owners_.try_emplace(entries_[i].id, i);
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      std::vector<std::string> names = entries_[i].source["aliases"].texts();
      for (const Tree& params : entries_[i].source["filters"]["setParamsByID"].children) names.push_back(params.key);
      for (const std::string& name : names) {
        if (!give_name(i, name, name))
          entries_[i].notes.push_back(fmt::format("The name {} is left out: another model has it.", name));
      }
    }
    for (const auto& [name, entries] : peers_of_) {
      if (entries.size() == 1) give_name(entries.front(), name, name);
    }
    for (const Tree& selector : file_["selectors"].children) add_selector(selector);
    // Early versions name a profile's model as "profile:model".
    for (const Tree& profile : file_["profiles"].children) {
      for (const std::string& id : profile.is_list() ? profile.texts() : Words()) {
        if (owners_.contains(id)) give_name(owners_.at(id), as_literal(profile.key) + ":" + id, id);
      }
    }
  }

  void add_selector(const Tree& selector) {
    const std::vector<std::string> targets = selector["targets"].texts();
    if (targets.empty() || !owners_.contains(targets.front()) ||
        !give_name(owners_.at(targets.front()), as_literal(selector.key), targets.front())) {
      notes_.push_back(
          fmt::format("The selector {} is left out: its first target or its name is wrong.", selector.key));
    } else if (selector["strategy"].text != "pin" && targets.size() > 1) {
      notes_.push_back(fmt::format("The selector {} now always means {}.", selector.key, targets.front()));
    }
  }

  // Returns whether the model can be carried over.
  bool finish(Entry& entry) {
    try {
      const Tree served = entry.model.children.empty() ? translate_command(entry.source, entry.notes) : entry.model;
      entry.model = Tree::map();
      entry.model.set("name", Tree::string(entry.id));
      entry.model.children.push_back(served.children.front());
      const std::string& ttl = entry.source["ttl"].text;
      if (entry.is_launched() && !ttl.empty() && ttl != "-1" && ttl != global_ttl())
        entry.model.section("launch").set("idle_unload", duration_of(ttl));
      translate_filters(entry.source["filters"], entry.id, entry.others, entry.model, entry.notes);
      check_model(entry.model);
      std::set<std::string> seen;
      std::erase_if(entry.notes, [&](const std::string& note) { return !seen.insert(note).second; });
      return true;
    } catch (const config::ConfigError& error) {
      notes_.push_back(fmt::format("The model {} is left out: {}.", entry.id, error.what()));
      return false;
    }
  }

  [[nodiscard]] std::string global_ttl() const {
    return file_["globalTTL"].text.empty() ? "0" : file_["globalTTL"].text;
  }

  // One tenant has all the keys, so that they share a cache.
  void add_tenants() {
    Tree keys = Tree::list();
    std::set<std::string> seen;
    for (const std::string& key : file_["apiKeys"].texts()) {
      if (seen.insert(key).second) keys.children.push_back(Tree::string(key));
    }
    if (seen.empty()) return;
    Tree tenant = Tree::map();
    tenant.set("name", Tree::string("local"));
    tenant.set("api_keys", std::move(keys));
    root_.set("tenants", {.kind = Tree::Kind::list, .children = {tenant}});
  }

  // The program that most models use is written once.
  void add_engine() {
    std::map<std::string, std::size_t> uses;
    for (const Entry& entry : entries_) ++uses[entry.model["launch"]["binary"].text];
    uses.erase("");
    if (uses.empty()) return;
    const std::string usual = std::ranges::max_element(uses, {}, [](const auto& use) { return use.second; })->first;
    root_.section("engine").set("binary", Tree::string(usual));
    root_.section("engine").comments = {"Remove this to use the llama-server that `warmline engine install` fetches."};
    for (Entry& entry : entries_) {
      if (entry.model["launch"]["binary"].text == usual) entry.model.section("launch").erase("binary");
    }
  }

  void add_loading() {
    std::vector<std::string> ids;
    for (const Entry& entry : entries_) {
      if (entry.is_launched()) ids.push_back(entry.id);
    }
    if (ids.empty()) return;
    Tree loading = Tree::map();
    loading.set("max_models", Tree::bare("1"));
    if (global_ttl() != "0") loading.set("idle_unload", duration_of(global_ttl()));
    // warmline's load includes its probes, so a shorter limit than its own could fail a model that worked.
    if (const std::string& limit = file_["healthCheckTimeout"].text;
        is_digits(limit) && config::parse_duration(limit + "s") > config::Loading().timeout)
      loading.set("timeout", duration_of(limit));
    for (const SwapGroup& group : translate_groups(file_, ids, notes_)) {
      if (!group.name.empty())
        loading.section("groups").section(group.name).set("max_models", Tree::bare(std::to_string(group.max_models)));
      for (const std::string& id : group.members) place(*std::ranges::find(entries_, id, &Entry::id), group);
    }
    root_.set("loading", std::move(loading));
  }

  // keep_loaded means both "load at the start" and "never unload", so it fits only a model that nothing unloaded.
  void place(Entry& entry, const SwapGroup& group) const {
    Tree& launch = entry.model.section("launch");
    if (!group.name.empty()) launch.set("group", Tree::string(as_literal(group.name)));
    const bool is_preloaded =
        std::ranges::any_of(file_["hooks"]["on_startup"]["preload"].texts(), [&](const auto& name) {
          return name == entry.id || std::ranges::count(entry.others, name, &OtherName::name) > 0;
        });
    const bool has_ttl = (launch["idle_unload"].is_null() ? global_ttl() : launch["idle_unload"].text) != "0";
    if (group.never_unloads() && !has_ttl && (is_preloaded || group.is_persistent)) {
      launch.erase("idle_unload");
      launch.set("keep_loaded", Tree::bare("true"));
      if (!is_preloaded) entry.notes.emplace_back("It is persistent, so it now loads at the start.");
      return;
    }
    if (is_preloaded)
      entry.notes.emplace_back("It is not preloaded: it loads at its first request, or by warmline models load.");
    if (group.is_persistent) entry.notes.emplace_back("It is no longer persistent: it leaves if memory is short.");
  }

  void add_shared_args() {
    SharedArgs shared(written_["macros"], macros_);
    for (Entry& entry : entries_) {
      if (entry.model["launch"]["args"].is_null()) continue;
      Tree args = entry.model["launch"]["args"];
      shared.refer(args, entry.used_macros);
      Tree& launch = entry.model.section("launch");
      launch.erase("args");  // they are the longest, so they go last
      launch.set("args", std::move(args));
    }
    shared.write(root_);
  }

  void note_relative_paths() {
    const auto is_relative = [](const std::string& path) {
      return !path.empty() && path.find_first_of("/$~") != 0 && !path.starts_with("hf:");
    };
    const auto is_relative_program = [&](const std::string& line) {
      const std::string program = line.substr(0, line.find(' '));
      return is_relative(program) && program.find('/') != std::string::npos;
    };
    const auto has_relative = [&](const Entry& entry) {
      const Tree& launch = entry.model["launch"];
      return is_relative(launch["model"].text) || is_relative(launch["projector"].text) ||
             is_relative_program(launch["binary"].text) || is_relative_program(launch["command"].text);
    };
    if (std::ranges::any_of(entries_, has_relative) || is_relative_program(root_["engine"]["binary"].text))
      notes_.emplace_back("Some paths are relative. Keep this file, and start warmline, where you started llama-swap.");
  }

  // A note that several models have is given once.
  [[nodiscard]] Notes all_notes() const {
    Notes order;
    std::map<std::string, std::vector<std::string>> models;
    for (const Entry& entry : entries_) {
      for (const std::string& note : entry.notes) {
        if (!models.contains(note)) order.push_back(note);
        models[note].push_back(entry.id);
      }
    }
    Notes all = notes_;
    for (const std::string& note : order) {
      const std::vector<std::string>& ids = models.at(note);
      all.push_back(ids.size() > 3 ? fmt::format("{}, {} and {} more: {}", ids[0], ids[1], ids.size() - 2, note)
                                   : fmt::format("{}: {}", fmt::join(ids, ", "), note));
    }
    return all;
  }

  Imported result() {
    root_.comments = {
        "Imported from a llama-swap config. Unlike llama-swap, warmline listens only on 127.0.0.1:8080, "
        "unless you set `listen`."};
    for (const std::string& note : notes_) root_.comments.push_back("Note: " + note);
    Tree models = Tree::list();
    for (const Entry& entry : entries_) {
      Tree& model = models.children.emplace_back(entry.model);
      const std::string& title = entry.source["name"].text;
      const std::string& description = entry.source["description"].text;
      if (!title.empty() || !description.empty())
        model.comments.push_back(title + (title.empty() || description.empty() ? "" : ": ") + description);
      for (const std::string& note : entry.notes) model.comments.push_back("Note: " + note);
    }
    root_.set("models", std::move(models));
    Imported imported{write_tree(root_), entries_.size(), all_notes()};
    check_config(imported.yaml);
    return imported;
  }

  const Tree& written_;
  std::size_t budget_ = macro_budget;
  Macros macros_;
  Tree file_ = Tree::map();  // all but the models and the macros, expanded
  std::vector<Entry> entries_;
  // Places in entries_, which hold until models are left out.
  std::map<std::string, std::size_t> owners_;
  std::map<std::string, std::vector<std::size_t>> peers_of_;
  Tree root_ = Tree::map();
  Notes notes_;
};

}  // namespace

Imported translate(const Tree& file) { return Translation(file).run(); }

}  // namespace warmline::cli::importing
