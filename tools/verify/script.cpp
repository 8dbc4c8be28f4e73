#include "tools/verify/script.hpp"

#include <array>

#include <fmt/format.h>

#include "tools/bench/text.hpp"

namespace warmline::verify {
namespace {

constexpr std::array<std::string_view, 4> doors{"red", "blue", "green", "white"};
constexpr auto passwords = std::to_array<std::string_view>(
    {"falcon", "marble", "cactus", "violin", "harbor", "pepper", "walnut", "meteor", "saddle", "tundra", "copper"});

}  // namespace

std::string notes(std::uint32_t seed, std::size_t bytes) {
  bench::Dice dice{seed};
  std::string text;
  for (std::size_t door = 0; door < doors.size(); ++door) {
    text += fmt::format("The password of the {} door is {}.\n", doors.at(door),
                        passwords.at(((seed * doors.size()) + door) % passwords.size()));
    const std::size_t end = bytes * (door + 1) / doors.size();
    if (text.size() < end) text += bench::prose(dice, end - text.size()) + "\n";
  }
  return text;
}

std::string question(std::size_t number) {
  return fmt::format("What is the password of the {} door? Answer in one sentence.", doors.at(number % doors.size()));
}

}  // namespace warmline::verify
