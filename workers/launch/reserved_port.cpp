#include "workers/launch/reserved_port.hpp"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

namespace warmline::workers {

ReservedPort::ReservedPort() : holder_(::socket(AF_INET, SOCK_STREAM, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (!holder_ || ::bind(holder_.get(), generic, size) != 0 || ::getsockname(holder_.get(), generic, &size) != 0) {
    throw_errno("cannot find a free port for an engine");
  }
  number_ = ntohs(address.sin_port);
#ifdef __linux__
  // A socket that is bound but not listening admits a listener that shares one of these options. Engine builds
  // differ in which they set.
  const int on = 1;
  for (const int option : {SO_REUSEADDR, SO_REUSEPORT}) ::setsockopt(holder_.get(), SOL_SOCKET, option, &on, sizeof on);
#else
  holder_ = {};  // BSD sockets would refuse the child's bind
#endif
}

}  // namespace warmline::workers
