# find_package(netbake) gives netbake_add_model.

# The command that was installed with this file comes before any on the PATH. Its folder differs on Windows.
find_program(NETBAKE netbake NO_CMAKE_FIND_ROOT_PATH NO_DEFAULT_PATH
             PATHS "${CMAKE_CURRENT_LIST_DIR}/../../../../../bin" "${CMAKE_CURRENT_LIST_DIR}/../../../../Scripts")
include("${CMAKE_CURRENT_LIST_DIR}/Netbake.cmake")
