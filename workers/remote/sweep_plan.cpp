#include "workers/remote/sweep_plan.hpp"

#include <algorithm>
#include <set>

#include "workers/remote/names.hpp"

namespace warmline::workers::remote {
namespace {

using NameSet = std::set<std::string>;

// The entry itself, its alias and its packs.
NameSet parts_of(const std::string& entry, const Summary& summary) {
  NameSet parts{entry};
  if (!summary.alias.empty()) parts.insert(summary.alias);
  for (const Summary::Use& use : summary.packs) parts.insert(Names::pack(Names::space_of(entry), use.pack.id));
  return parts;
}

std::vector<std::string> all_but(const Survey& survey, const NameSet& kept) {
  std::vector<std::string> names;
  for (const Object& object : survey.objects) {
    if (!kept.contains(object.name)) names.push_back(object.name);
  }
  std::ranges::stable_partition(names, Names::is_entry);
  return names;
}

}  // namespace

std::vector<std::string> plan_sweep(const Survey& survey, Seconds now, Seconds ttl, std::uint64_t max_bytes) {
  std::map<std::string_view, std::uint64_t> sizes;
  for (const Object& object : survey.objects) sizes.emplace(object.name, object.bytes);
  std::multimap<Seconds, std::string, std::greater<>> latest_first;
  for (const auto& [name, summary] : survey.entries) latest_first.emplace(summary.used, name);

  NameSet kept;
  NameSet named;
  std::uint64_t bytes = 0;
  for (const auto& [used, name] : latest_first) {
    const NameSet parts = parts_of(name, survey.entries.at(name));
    named.insert(parts.begin(), parts.end());
    std::uint64_t added = 0;
    for (const std::string& part : parts) added += kept.contains(part) || !sizes.contains(part) ? 0 : sizes.at(part);
    if (now - used > ttl || bytes + added > max_bytes - (max_bytes / 8)) continue;
    bytes += added;
    kept.insert(parts.begin(), parts.end());
  }

  std::multimap<Seconds, const Object*, std::greater<>> strays;
  for (const Object& object : survey.objects) {
    if (!named.contains(object.name) && !Names::is_entry(object.name)) strays.emplace(object.modified, &object);
  }
  for (const auto& [modified, object] : strays) {
    if (now - modified > std::min(ttl, upload_grace) || bytes + object->bytes > max_bytes) break;
    bytes += object->bytes;
    kept.insert(object->name);
  }
  return all_but(survey, kept);
}

std::vector<std::string> plan_purge(const Survey& survey, Seconds used_before) {
  NameSet purged;
  for (const auto& [name, summary] : survey.entries) {
    if (summary.used < used_before) purged.merge(parts_of(name, summary));
  }
  NameSet kept;
  for (const auto& [name, summary] : survey.entries) {
    if (summary.used < used_before) continue;
    kept.insert({name, summary.alias});
    for (const Summary::Use& use : summary.packs) {
      const std::string pack = Names::pack(Names::space_of(name), use.pack.id);
      if (use.bytes == use.pack.bytes || !purged.contains(pack)) kept.insert(pack);
    }
  }
  std::vector<std::string> names = all_but(survey, kept);
  // Aliases lie outside the spaces that were listed.
  for (const std::string& name : purged) {
    if (Names::space_of(name).empty() && !kept.contains(name)) names.push_back(name);
  }
  return names;
}

}  // namespace warmline::workers::remote
