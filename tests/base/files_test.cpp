#include "base/files.hpp"

#include <system_error>

#include <gmock/gmock.h>

namespace warmline {
namespace {

const std::filesystem::path license = WARMLINE_SOURCE_DIR "/LICENSE";

auto fails_with(std::errc code) {
  return testing::Throws<std::system_error>(testing::Property(&std::system_error::code, std::make_error_code(code)));
}

TEST(Files, AFileIsReadUpToItsLimitAndNoFurther) {
  const std::size_t size = std::filesystem::file_size(license);
  EXPECT_EQ(read_file_or_throw(license, size).size(), size);
  EXPECT_THAT([&] { return read_file_or_throw(license, size - 1); }, fails_with(std::errc::file_too_large));
  EXPECT_THAT([] { return read_file_or_throw("/dev/zero", 100'000); }, fails_with(std::errc::file_too_large));
}

TEST(Files, WhatCannotBeReadThrowsItsCauseOrIsEmpty) {
  const std::filesystem::path missing = license.parent_path() / "missing";
  EXPECT_THAT([&] { return read_file_or_throw(missing); }, fails_with(std::errc::no_such_file_or_directory));
  EXPECT_THAT([] { return read_file_or_throw(license.parent_path()); }, fails_with(std::errc::is_a_directory));
  EXPECT_EQ(read_file(missing), "");
}

}  // namespace
}  // namespace warmline
