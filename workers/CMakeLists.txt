find_package(CURL 7.87 REQUIRED)
pkg_check_modules(zmq REQUIRED IMPORTED_TARGET libzmq)
find_path(CPPZMQ_INCLUDE_DIR zmq_addon.hpp REQUIRED)
find_path(MSGPACK_INCLUDE_DIR msgpack.hpp REQUIRED) # its CMake package was renamed in 6.0
warmline_library(workers warmline_config warmline_router warmline_telemetry CURL::libcurl OpenSSL::Crypto
  PkgConfig::xxhash PkgConfig::re2 PkgConfig::zmq)
target_include_directories(warmline_workers SYSTEM PRIVATE ${CPPZMQ_INCLUDE_DIR})
target_include_directories(warmline_workers SYSTEM PUBLIC ${MSGPACK_INCLUDE_DIR})
target_compile_definitions(warmline_workers PUBLIC MSGPACK_NO_BOOST)
