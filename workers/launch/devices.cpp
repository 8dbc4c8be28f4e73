#include "workers/launch/devices.hpp"

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>
#include <thread>

#include <re2/re2.h>
#include <unistd.h>

#include "workers/launch/engine_rules.hpp"
#include "workers/launch/programs.hpp"

#ifdef __APPLE__
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sched.h>
#endif

namespace warmline::workers {
namespace {

constexpr auto npos = std::string::npos;

std::size_t physical_cores() {
  std::size_t cores = std::thread::hardware_concurrency();
#ifdef __APPLE__
  int fast_cores = 0;
  std::size_t size = sizeof fast_cores;
  if (::sysctlbyname("hw.perflevel0.physicalcpu", &fast_cores, &size, nullptr, 0) == 0) {
    cores = static_cast<std::size_t>(fast_cores);
  }
#elif defined(__linux__)
  cores = static_cast<std::size_t>(::sysconf(_SC_NPROCESSORS_ONLN));
  int has_siblings = 0;
  std::ifstream("/sys/devices/system/cpu/smt/active") >> has_siblings;
  if (has_siblings == 1) cores /= 2;
#endif
  return cores;
}

std::optional<std::size_t> allowed_cores() {
#ifdef __linux__
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return static_cast<std::size_t>(CPU_COUNT(&allowed));
#endif
  return std::nullopt;
}

std::optional<std::size_t> quota_cores() {
  long quota = 0;
  long period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<std::size_t>(quota / period);
}

struct Device {
  std::string back_end;
  std::string name;
  bool integrated = false;
  std::uint64_t free_mib = 0;
};

// The list does not tell. Vulkan's log does, and ROCm's names the chip. Otherwise there are only the makers' names.
bool is_integrated(const std::string& listing, const std::string& name, const std::string& description) {
  static const RE2 intel_card(R"((?i)Arc.* [AB]\d\d|Data Center|DG[12]|BMG)");
  static const RE2 shares_memory(
      R"((?i)Intel|llvmpipe|Ryzen|AMD Custom GPU|Radeon(\(TM\))? ((RX )?Vega( \d+)? Graphics|Graphics|\d{3}M|\d{4}S)\b)");
  if (name.starts_with("Vulkan")) {
    const std::size_t line = listing.find("ggml_vulkan: " + name.substr(6) + " = ");
    const std::size_t flag = line == npos ? npos : listing.find("| uma: ", line);
    const bool is_software = description.find("llvmpipe") != npos;
    if (flag != npos) return is_software || listing.compare(flag + 7, 1, "1") == 0;
  }
  static const RE2 integrated_chip(R"(gfx(90[29c]|1013|103[3567]|1103|115\w))");
  if (std::string chip;
      name.starts_with("ROCm") &&
      RE2::PartialMatch(listing, RE2("Device " + name.substr(4) + R"(: [^\n]*?, (gfx\w+))", RE2::Latin1), &chip))
    return RE2::FullMatch(chip, integrated_chip);
  return RE2::PartialMatch(description, shares_memory) && !RE2::PartialMatch(description, intel_card);
}

// A line reads "  CUDA0: NVIDIA L4 (22478 MiB, 22200 MiB free)". Maths libraries are listed too, with no memory.
std::vector<Device> read_devices(const std::string& listing) {
  static const RE2 entry(R"(  (([A-Za-z]+)\d*): (.*) \([1-9]\d* MiB, (\d{1,9}) MiB free\)\s*)", RE2::Latin1);
  std::vector<Device> devices;
  std::istringstream lines(listing.substr(std::min(listing.find("Available devices:"), listing.size())));
  for (std::string line; std::getline(lines, line);) {
    Device device;
    std::string description;
    if (!RE2::FullMatch(line, entry, &device.name, &device.back_end, &description, &device.free_mib)) continue;
    device.integrated = is_integrated(listing, device.name, description);
    if (device.name != "BLAS" && device.name != "CPU") devices.push_back(std::move(device));
  }
  return devices;
}

}  // namespace

std::vector<Gpu> parse_gpus(std::string_view listing) {
  const std::vector<Device> devices = read_devices(std::string(listing));
  const auto rank = [](const Device& device) {
    const bool generic = device.back_end == "Vulkan" || device.back_end == "GPUOpenCL" || device.back_end == "WebGPU";
    return std::pair(device.integrated, generic);
  };
  const auto best = std::ranges::min_element(devices, {}, rank);
  std::vector<Gpu> gpus;
  for (const Device& device : devices) {
    if (device.back_end == best->back_end && device.integrated == best->integrated)
      gpus.push_back({device.name, device.free_mib << 20U});
  }
  std::ranges::stable_sort(gpus, std::greater(), [](const Gpu& gpu) { return gpu.free_bytes >> 30U; });
  return gpus;
}

std::vector<Gpu> list_gpus(const std::filesystem::path& binary, const std::vector<std::string>& env,
                           const std::function<bool()>& cancelled) {
  RunOptions options{without_engine_settings(with_variables(current_environment(), env)), engine_start_timeout,
                     cancelled};
  // For the back ends' logs. Build 9222 reads the first name, and current builds the second.
  options.environment.insert(options.environment.end(), {"LLAMA_LOG_VERBOSITY=5", "LLAMA_ARG_LOG_VERBOSITY=5"});
  return parse_gpus(run_program({binary.string(), "--list-devices"}, options).output);
}

std::size_t usable_cores() {
  const auto cores = physical_cores();
  return std::max<std::size_t>(std::min({cores, allowed_cores().value_or(cores), quota_cores().value_or(cores)}), 1);
}

bool has_all_cores() { return usable_cores() >= physical_cores(); }

std::uint64_t usable_memory() {
  std::uint64_t bytes =
      static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES)) * static_cast<std::uint64_t>(::sysconf(_SC_PAGESIZE));
  for (const char* file : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    if (std::uint64_t limit = 0; std::ifstream(file) >> limit) bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace warmline::workers
