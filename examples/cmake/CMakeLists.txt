cmake_minimum_required(VERSION 3.20)
project(read_digit C)

include(Netbake.cmake)

netbake_add_model(digits digits.yaml --dims batch=1)

add_executable(read_digit main.c)
target_link_libraries(read_digit PRIVATE digits)
