#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "config/file/value.hpp"
#include "config/schema.hpp"

// The building blocks of the key tables in schema.cpp.
namespace warmline::config {

// How one kind of value is read from a file and shown in the reference.
template <class T>
struct Type {
  T (*read)(const Value&);
  std::string (*show)(const T&) = nullptr;  // null for kinds whose keys have no default
};

using Paths = std::vector<std::string>;

template <class Owner>
struct Key {
  std::string_view name;
  std::function<void(const Value&, Owner&)> read;
  std::function<void(const std::string& path, std::vector<KeyInfo>&)> describe;
  std::function<void(const std::string& path, const Owner&, const Owner&, Paths& changed)> compare;
};

template <class Owner>
using Table = std::vector<Key<Owner>>;

template <class Owner>
void read_table(const Table<Owner>& table, const Value& section, Owner& owner) {
  std::vector<std::string_view> names;
  names.reserve(table.size());
  for (const auto& entry : table) names.push_back(entry.name);
  for (const Value& member : section.members(names)) {
    if (member.is_null()) continue;
    member.attempt([&] { std::ranges::find(table, member.key(), &Key<Owner>::name)->read(member, owner); });
  }
}

template <class Owner>
void describe_table(const Table<Owner>& table, const std::string& prefix, std::vector<KeyInfo>& out) {
  for (const auto& entry : table) entry.describe(prefix + std::string(entry.name), out);
}

template <class Owner>
void compare_table(const Table<Owner>& table, const std::string& prefix, const Owner& a, const Owner& b,
                   Paths& changed) {
  for (const auto& entry : table) entry.compare(prefix + std::string(entry.name), a, b, changed);
}

// `Field` is T, or an optional T, which has no default.
template <class Owner, class Field, class T>
Key<Owner> key(std::string_view name, Field Owner::* member, Type<T> type) {
  static_assert(std::is_same_v<Field, T> || std::is_same_v<Field, std::optional<T>>);
  return {name, [=](const Value& value, Owner& owner) { owner.*member = type.read(value); },
          [=](const std::string& path, std::vector<KeyInfo>& out) {
            static const Owner defaults{};
            const std::optional<T> preset = defaults.*member;
            out.push_back({path, preset && type.show != nullptr ? type.show(*preset) : ""});
          },
          [=](const std::string& path, const Owner& a, const Owner& b, Paths& changed) {
            if (a.*member != b.*member) changed.push_back(path);
          }};
}

template <class Owner, class T>
Key<Owner> section(std::string_view name, T Owner::* member, const Table<T>& table) {
  return {name, [=](const Value& value, Owner& owner) { read_table(table, value, owner.*member); },
          [=](const std::string& path, std::vector<KeyInfo>& out) { describe_table(table, path + ".", out); },
          [=](const std::string& path, const Owner& a, const Owner& b, Paths& changed) {
            compare_table(table, path + ".", a.*member, b.*member, changed);
          }};
}

enum class Empty : bool { is_absent, has_defaults };

template <class Owner, class T>
Key<Owner> section(std::string_view name, std::optional<T> Owner::* member, const Table<T>& table,
                   Empty empty = Empty::is_absent) {
  return {name,
          [=](const Value& value, Owner& owner) {
            if (empty == Empty::has_defaults || !value.is_empty_section())
              read_table(table, value, (owner.*member).emplace());
          },
          [=](const std::string& path, std::vector<KeyInfo>& out) { describe_table(table, path + ".", out); },
          [=](const std::string& path, const Owner& a, const Owner& b, Paths& changed) {
            if ((a.*member).has_value() != (b.*member).has_value()) {
              changed.push_back(path);
            } else if (a.*member) {
              compare_table(table, path + ".", *(a.*member), *(b.*member), changed);
            }
          }};
}

// Adds a member's keys as if they were its owner's.
template <class Owner, class T>
Table<Owner> with_keys_of(T Owner::* member, const Table<T>& member_keys, Table<Owner> table) {
  for (const Key<T>& entry : member_keys) {
    table.push_back({entry.name, [=](const Value& value, Owner& owner) { entry.read(value, owner.*member); },
                     entry.describe,
                     [=](const std::string& path, const Owner& a, const Owner& b, Paths& changed) {
                       entry.compare(path, a.*member, b.*member, changed);
                     }});
  }
  return table;
}

enum class Shorthand : bool { none, first_key };  // whether an item may be just the value of the table's first key

template <class Owner, class T>
Key<Owner> list(std::string_view name, std::vector<T> Owner::* member, const Table<T>& table,
                Shorthand shorthand = Shorthand::none) {
  return {name,
          [=](const Value& value, Owner& owner) {
            (owner.*member).clear();
            for (const Value& item : value.items()) {
              T& element = (owner.*member).emplace_back();
              const bool is_short = shorthand == Shorthand::first_key && item.is_scalar();
              item.attempt([&] { is_short ? table.front().read(item, element) : read_table(table, item, element); });
            }
          },
          [=](const std::string& path, std::vector<KeyInfo>& out) { describe_table(table, path + "[].", out); },
          [=](const std::string& path, const Owner& a, const Owner& b, Paths& changed) {
            if ((a.*member).size() != (b.*member).size()) {
              changed.push_back(path);
              return;
            }
            for (std::size_t i = 0; i < (a.*member).size(); ++i) {
              compare_table(table, path + "[" + std::to_string(i) + "].", (a.*member)[i], (b.*member)[i], changed);
            }
          }};
}

// A section whose keys are the items' names.
template <class Owner, class T>
Key<Owner> named(std::string_view name, std::vector<T> Owner::* member, const Table<T>& table) {
  return {name,
          [=](const Value& value, Owner& owner) {
            (owner.*member).clear();
            for (const Value& item : value.members({})) {
              std::erase_if(owner.*member, [&](const T& merged) { return merged.name == item.key(); });
              T& element = (owner.*member).emplace_back(T{.name = item.key()});
              item.attempt([&] { read_table(table, item, element); });
            }
          },
          [=](const std::string& path, std::vector<KeyInfo>& out) { describe_table(table, path + ".NAME.", out); },
          [=](const std::string& path, const Owner& a, const Owner& b, Paths& changed) {
            if (!std::ranges::equal(a.*member, b.*member, {}, &T::name, &T::name)) {
              changed.push_back(path);
              return;
            }
            for (std::size_t i = 0; i < (a.*member).size(); ++i)
              compare_table(table, path + "." + (a.*member)[i].name + ".", (a.*member)[i], (b.*member)[i], changed);
          }};
}

}  // namespace warmline::config
