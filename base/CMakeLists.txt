find_package(simdjson REQUIRED)

warmline_library(base Boost::context OpenSSL::SSL simdjson::simdjson spdlog::spdlog)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC misreads the frames of Asio's coroutines.
  target_compile_options(warmline_base PUBLIC -Wno-mismatched-new-delete)
endif()
