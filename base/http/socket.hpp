#pragma once

#include <array>
#include <string>

#include <boost/asio/ip/tcp.hpp>

#include "base/async.hpp"

namespace warmline::http {

using Socket = asio::basic_stream_socket<asio::ip::tcp, Executor>;
using ErrorCode = boost::system::error_code;

// Bytes that were read and not yet parsed. It starts small, as most connections are quiet, and grows when reads fill
// it.
class ReadBuffer {
 public:
  [[nodiscard]] std::string_view data() const { return std::string_view(bytes_).substr(start_, end_ - start_); }
  void consume(std::size_t count) { start_ += count; }

  // Valid until the next call.
  asio::mutable_buffer space() {
    constexpr std::size_t least = 4096;
    constexpr std::size_t enough = 64 * least / 4;
    const bool filled = end_ == bytes_.size();
    if (start_ != 0)
      std::copy(bytes_.begin() + static_cast<std::ptrdiff_t>(start_),
                bytes_.begin() + static_cast<std::ptrdiff_t>(end_), bytes_.begin());
    end_ -= std::exchange(start_, 0);
    if (end_ == bytes_.size() || (filled && may_grow_ && bytes_.size() < enough))
      bytes_.resize(std::max(least, 2 * bytes_.size()));
    return asio::buffer(bytes_) + end_;
  }
  void commit(std::size_t count) { end_ += count; }
  // For a connection whose large reads go elsewhere.
  void keep_small() { may_grow_ = false; }

 private:
  std::string bytes_;
  std::size_t start_ = 0;
  std::size_t end_ = 0;
  bool may_grow_ = true;
};

}  // namespace warmline::http
