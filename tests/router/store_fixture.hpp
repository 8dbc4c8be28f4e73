#pragma once

#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include <gtest/gtest.h>

#include "router/store/index.hpp"

namespace warmline::router {

class Store : public testing::Test {
 protected:
  void SetUp() override { reopen(); }
  void TearDown() override {
    close();
    std::filesystem::remove_all(scratch);
  }

  void close() {
    index.reset();
    database.reset();
  }

  void reopen(std::uint64_t max_bytes = std::uint64_t{1} << 30U) {
    close();
    index.emplace(database.emplace(dir), max_bytes, ttl);
  }

  Index::Scope at(Seconds now, std::string_view tenant = "a", std::string_view model = "m") {
    return {*index, tenant, model, now};
  }

  [[nodiscard]] std::string open_error() const {
    try {
      const Database another(dir);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    return {};
  }

  [[nodiscard]] std::map<std::filesystem::path, std::string> files() const {
    std::map<std::filesystem::path, std::string> found;
    for (const auto& file : std::filesystem::directory_iterator(dir)) {
      std::ostringstream bytes;
      bytes << std::ifstream(file.path(), std::ios::binary).rdbuf();
      found[file.path()] = bytes.str();
    }
    return found;
  }

  [[nodiscard]] bool is_on_disk(std::string_view text) const {
    return std::ranges::any_of(files(), [&](const auto& file) { return file.second.find(text) != std::string::npos; });
  }

  const std::filesystem::path scratch =
      std::filesystem::temp_directory_path() / ("warmline-test-" + std::to_string(std::random_device()()));
  const std::filesystem::path dir = scratch / "index";
  const Seconds ttl = std::chrono::hours(72);
  std::optional<Database> database;
  std::optional<Index> index;
};

}  // namespace warmline::router
