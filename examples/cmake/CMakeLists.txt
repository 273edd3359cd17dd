cmake_minimum_required(VERSION 3.20)
project(read_digit C)

if(NOT netbake_DIR)
  execute_process(COMMAND netbake cmake-dir OUTPUT_VARIABLE netbake_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(netbake REQUIRED)

netbake_add_model(digits digits.yaml --dims batch=1)

add_executable(read_digit main.c)
target_link_libraries(read_digit PRIVATE digits)
