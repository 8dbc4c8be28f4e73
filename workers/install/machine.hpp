#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

// What a machine is, as far as that decides its engine.
namespace warmline::workers::install {

enum class Backend : std::uint8_t { cpu, cuda, metal, hip, vulkan };

[[nodiscard]] std::string_view name_of(Backend backend);
[[nodiscard]] std::optional<Backend> backend_named(std::string_view name);

// A version of CUDA or ROCm.
struct Toolkit {
  int major = 0;
  int minor = 0;
  auto operator<=>(const Toolkit&) const = default;
};

enum class System : std::uint8_t { other, gnu_linux, macos };
enum class Processor : std::uint8_t { other, x64, arm64 };

struct Machine {
  System system = System::other;
  Processor processor = Processor::other;
  Backend backend = Backend::cpu;  // the best one that has a working driver
  bool has_gpu = false;            // true also for a card without a driver
  std::optional<Toolkit> cuda;     // the newest that the driver supports
};

// What these commands printed; empty for one that is missing or failed.
struct Survey {
  std::string system;         // uname -s
  std::string processor;      // uname -m
  std::string nvidia_gpus;    // nvidia-smi -L
  std::string nvidia_banner;  // nvidia-smi
  std::string rocminfo;
  std::string vulkaninfo;  // vulkaninfo --summary
  std::string lspci;
};

[[nodiscard]] Machine machine_from(const Survey& survey);
// Runs the commands of a Survey, until `cancelled` turns true.
[[nodiscard]] Machine inspect_machine(const std::function<bool()>& cancelled = {});

}  // namespace warmline::workers::install
