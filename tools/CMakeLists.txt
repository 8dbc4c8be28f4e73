find_package(CLI11 REQUIRED)

warmline_library(tools warmline_proxy CLI11::CLI11)

add_executable(warmline main.cpp)
target_link_libraries(warmline PRIVATE warmline_tools)
