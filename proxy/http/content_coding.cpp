#include "proxy/http/content_coding.hpp"

#include <memory>

#include <fmt/format.h>
#include <zlib.h>
#include <zstd.h>

#include "base/ascii.hpp"
#include "transcript/json/outline.hpp"

namespace warmline::http {
namespace {

Error undecodable(std::string_view coding, std::string_view cause) {
  return {400, "invalid_request", fmt::format("the body is not valid {}: {}", coding, cause)};
}

// Takes what a decoder gives, piece by piece.
class DecodedBytes {
 public:
  DecodedBytes(Body& body, std::size_t limit) : body_(body), limit_(limit) {}

  [[nodiscard]] std::string& piece() { return piece_; }

  void keep(std::size_t size) {
    if (bytes_.size() + size > limit_) throw body_too_large(limit_);
    body_.share.grow_to(body_.bytes.size() + bytes_.size() + size);
    bytes_.append(piece_, 0, size);
  }

  void finish() {
    body_.bytes = std::move(bytes_);
    body_.bytes.reserve(body_.bytes.size() + json::padding);
    body_.share.shrink_to(body_.bytes.size());
  }

 private:
  Body& body_;
  std::size_t limit_;
  std::string bytes_;
  std::string piece_ = std::string(std::size_t{128} << 10U, '\0');
};

void decode_gzip(std::string_view packed, DecodedBytes& out) {
  constexpr int either_header = MAX_WBITS + 32;
  z_stream stream{};
  if (inflateInit2(&stream, either_header) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> ending(&stream, inflateEnd);
  const Bytef* const end = static_cast<const Bytef*>(static_cast<const void*>(packed.data())) + packed.size();
  stream.next_in = end - packed.size();
  for (int status = Z_OK; status != Z_STREAM_END || stream.next_in != end;) {
    if (status == Z_STREAM_END) inflateReset(&stream);  // another member follows
    stream.avail_in = static_cast<uInt>(std::min<std::ptrdiff_t>(end - stream.next_in, INT32_MAX));
    stream.next_out = static_cast<Bytef*>(static_cast<void*>(out.piece().data()));
    stream.avail_out = static_cast<uInt>(out.piece().size());
    status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END)
      throw undecodable("gzip", stream.msg != nullptr ? stream.msg : "it is cut off");
    out.keep(out.piece().size() - stream.avail_out);
  }
}

void decode_zstd(std::string_view packed, DecodedBytes& out) {
  const std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  ZSTD_inBuffer input{packed.data(), packed.size(), 0};
  for (std::size_t wanted = 1; wanted != 0 || input.pos < input.size;) {
    ZSTD_outBuffer output{out.piece().data(), out.piece().size(), 0};
    wanted = ZSTD_decompressStream(context.get(), &output, &input);
    if (ZSTD_isError(wanted) != 0U) throw undecodable("zstd", ZSTD_getErrorName(wanted));
    if (wanted != 0 && input.pos == input.size && output.pos < output.size) throw undecodable("zstd", "it is cut off");
    out.keep(output.pos);
  }
}

}  // namespace

void decode_body(Body& body, std::string_view content_encoding, std::size_t limit) {
  constexpr std::size_t max_quoted = 40;
  const std::string coding = lowercase(content_encoding);
  if (coding == "identity") return;
  if (coding != "gzip" && coding != "x-gzip" && coding != "deflate" && coding != "zstd") {
    throw Error(
        415, "unsupported_encoding",
        fmt::format("the Content-Encoding '{}' is not supported: use gzip or zstd", coding.substr(0, max_quoted)));
  }
  DecodedBytes out(body, limit);
  coding == "zstd" ? decode_zstd(body.bytes, out) : decode_gzip(body.bytes, out);
  out.finish();
}

}  // namespace warmline::http
