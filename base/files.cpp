#include "base/files.hpp"

#include <array>
#include <fstream>
#include <memory>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include "base/descriptor.hpp"

namespace warmline {

std::string read_file_or_throw(const std::filesystem::path& file, std::size_t max_bytes) {
  const Descriptor in(::open(file.c_str(), O_RDONLY | O_CLOEXEC));
  if (!in) throw_errno(file.string());
  std::string text;
  for (std::array<char, 16384> block{}; text.size() <= max_bytes;) {
    const ssize_t count = ::read(in.get(), block.data(), block.size());
    if (count == 0) return text;
    if (count < 0 && errno != EINTR) throw_errno(file.string());
    if (count > 0) text.append(block.data(), static_cast<std::size_t>(count));
  }
  throw std::system_error(std::make_error_code(std::errc::file_too_large), file.string());
}

std::string read_file(const std::filesystem::path& file) {
  try {
    return read_file_or_throw(file);
  } catch (const std::system_error&) {
    return {};
  }
}

void replace_file(const std::filesystem::path& file, std::string_view text) {
  const std::string draft = file.string() + ".new";
  if (!(std::ofstream(draft, std::ios::binary) << text << std::flush)) throw_errno("cannot write " + draft);
  std::filesystem::rename(draft, file);
}

std::string sha256_of(const std::filesystem::path& file) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit_ex(context.get(), EVP_sha256(), nullptr);
  std::ifstream in(file, std::ios::binary);
  for (std::array<char, 65536> block{}; in;) {
    in.read(block.data(), block.size());
    EVP_DigestUpdate(context.get(), block.data(), static_cast<std::size_t>(in.gcount()));
  }
  if (!in.eof()) throw_errno("cannot read " + file.string());
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal_ex(context.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace warmline
