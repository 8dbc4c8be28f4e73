find_package(CURL 7.87 REQUIRED)
find_package(BZip2 REQUIRED)
pkg_check_modules(zmq REQUIRED IMPORTED_TARGET libzmq)
find_path(CPPZMQ_INCLUDE_DIR zmq_addon.hpp REQUIRED)
# The name of its CMake package differs between releases. On Debian 12, scripts/lib/packages.sh unpacks the headers.
find_path(MSGPACK_INCLUDE_DIR msgpack.hpp PATHS ${PROJECT_SOURCE_DIR}/build-msgpack/usr/include REQUIRED)
warmline_library(workers warmline_config warmline_router warmline_telemetry CURL::libcurl OpenSSL::Crypto
  PkgConfig::xxhash PkgConfig::re2 PkgConfig::zmq BZip2::BZip2)
target_include_directories(warmline_workers SYSTEM PRIVATE ${CPPZMQ_INCLUDE_DIR} ${MSGPACK_INCLUDE_DIR})
target_compile_definitions(warmline_workers PRIVATE MSGPACK_NO_BOOST)
