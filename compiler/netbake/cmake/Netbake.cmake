# netbake_add_model(NAME SPEC [FLAG...]) makes a library NAME to link. The flags are those of `netbake compile`.
#
# find_package(netbake) reads this file. It needs no other, so a project may also include a copy.
cmake_policy(VERSION 3.20)
find_program(NETBAKE netbake REQUIRED NO_CMAKE_FIND_ROOT_PATH)

function(netbake_add_model name spec)
  if(CMAKE_C_COMPILER_LOADED)
    set(language C)
  elseif(CMAKE_CXX_COMPILER_LOADED)
    set(language CXX)
  else()
    message(FATAL_ERROR "netbake_add_model needs C or CXX among the languages of project().")
  endif()

  # Each configuration has its own flags, and so its own model.
  get_property(is_multi_config GLOBAL PROPERTY GENERATOR_IS_MULTI_CONFIG)
  set(relative "${name}.netbake")
  if(is_multi_config)
    string(APPEND relative "/$<CONFIG>")
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${relative}")
  set(archive "${folder}/lib${name}.a")
  if(MSVC OR CMAKE_${language}_SIMULATE_ID STREQUAL "MSVC")
    set(archive "${folder}/${name}.lib")
  endif()
  get_filename_component(spec "${spec}" ABSOLUTE)

  set(runtime ${name}_netbake_runtime)
  _netbake_add_runtime(${runtime} ${language} "${folder}")
  set(script "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${relative}/compile.cmake")
  _netbake_write_script("${script}" ${runtime} ${language} compile "${spec}" -o "${relative}" --name "${name}"
                        --runtime source --check-target --stamp "${relative}/stamp" --depfile "${relative}/stamp.d"
                        ${ARGN})

  # Files whose bytes stay the same keep their times. As outputs, Make would touch them and recompile their users.
  add_custom_command(
    OUTPUT "${folder}/stamp"
    BYPRODUCTS "${archive}" "${folder}/${name}.netbake.h" "${folder}/${name}.netbake.json" "${folder}/netbake.h"
               "${folder}/netbake.c"
    COMMAND "${CMAKE_COMMAND}" -P "${script}"
    DEPENDS "${spec}" "${script}" "${NETBAKE}"
    DEPFILE "${folder}/stamp.d"
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  add_custom_target(${name}_netbake DEPENDS "${folder}/stamp")
  add_dependencies(${runtime} ${name}_netbake)

  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_netbake)
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE "${archive}" ${runtime})
endfunction()

# Each model has a runtime, since its folder may have other flags. A linker takes the first, and skips the rest.
function(_netbake_add_runtime runtime language folder)
  if(language STREQUAL "C")
    set(suffix c)
    set(standard c_std_99)
  else()
    set(suffix cpp)
    set(standard cxx_std_11)
  endif()
  # This source is the same in every configuration. As a system header, the runtime is spared the project's warnings.
  set(source "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${runtime}.${suffix}")
  file(CONFIGURE OUTPUT "${source}" CONTENT "#include <netbake.c>\n")
  add_library(${runtime} STATIC EXCLUDE_FROM_ALL "${source}")
  target_include_directories(${runtime} SYSTEM PRIVATE "${folder}")

  if(standard IN_LIST CMAKE_${language}_COMPILE_FEATURES)
    target_compile_features(${runtime} PRIVATE ${standard})
  endif()
  if(NOT MSVC AND CMAKE_${language}_COMPILER_ID MATCHES "GNU|Clang")
    target_compile_options(${runtime} PRIVATE -ffunction-sections -fdata-sections)
  endif()
  if(UNIX AND NOT EMSCRIPTEN)
    set_target_properties(${runtime} PROPERTIES POSITION_INDEPENDENT_CODE ON)
    find_package(Threads)
    target_link_libraries(${runtime} INTERFACE ${CMAKE_THREAD_LIBS_INIT})
  endif()
  if(NOT WIN32)
    target_link_libraries(${runtime} INTERFACE m)
  endif()
endfunction()

# The script runs netbake with the compiler and the flags that the runtime gets, which choose the model's target.
function(_netbake_write_script script runtime language)
  set(compiler "CMAKE_${language}")
  separate_arguments(cc NATIVE_COMMAND "${${compiler}_COMPILER_ARG1}")
  list(PREPEND cc "${${compiler}_COMPILER}")

  set(text "${${compiler}_FLAGS}")
  set(types ${CMAKE_CONFIGURATION_TYPES} ${CMAKE_BUILD_TYPE})
  list(REMOVE_DUPLICATES types)
  foreach(type IN LISTS types)
    string(TOUPPER "${type}" upper)
    string(REPLACE ">" "$<ANGLE-R>" flags "${${compiler}_FLAGS_${upper}}")
    string(APPEND text "$<$<CONFIG:${type}>: ${flags}>")
  endforeach()

  set(options "")
  if(${compiler}_COMPILER_TARGET AND ${compiler}_COMPILE_OPTIONS_TARGET)
    list(APPEND options "SHELL:${${compiler}_COMPILE_OPTIONS_TARGET}${${compiler}_COMPILER_TARGET}")
  endif()
  if(CMAKE_SYSROOT AND ${compiler}_COMPILE_OPTIONS_SYSROOT)
    list(APPEND options "${${compiler}_COMPILE_OPTIONS_SYSROOT}${CMAKE_SYSROOT}")
  endif()
  if(APPLE)
    foreach(architecture IN LISTS CMAKE_OSX_ARCHITECTURES)
      list(APPEND options -arch ${architecture})
    endforeach()
    if(IS_DIRECTORY "${CMAKE_OSX_SYSROOT}")
      list(APPEND options -isysroot "${CMAKE_OSX_SYSROOT}")
    endif()
    if(CMAKE_OSX_DEPLOYMENT_TARGET AND ${compiler}_OSX_DEPLOYMENT_TARGET_FLAG)
      list(APPEND options "${${compiler}_OSX_DEPLOYMENT_TARGET_FLAG}${CMAKE_OSX_DEPLOYMENT_TARGET}")
    endif()
  endif()
  list(APPEND options "$<$<BOOL:$<TARGET_PROPERTY:POSITION_INDEPENDENT_CODE>>:${${compiler}_COMPILE_OPTIONS_PIC}>")
  list(APPEND options "$<TARGET_PROPERTY:COMPILE_OPTIONS>")
  if(language STREQUAL "CXX" AND NOT MSVC)
    list(APPEND options -x c -w)  # for the target "c". GCC would warn of each flag that is only for C++
  endif()

  set(content "\
set(NETBAKE [==[${NETBAKE}]==])
include([==[${CMAKE_CURRENT_FUNCTION_LIST_FILE}]==])
_netbake_run([==[${cc}]==] [==[${text}]==] [==[${options}]==] [==[${ARGN}]==])
")
  file(GENERATE OUTPUT "${script}" CONTENT "${content}" CONDITION "$<COMPILE_LANGUAGE:${language}>" TARGET ${runtime})
endfunction()

# What the script calls. `text` has flags as a shell would read them, and `options` as target_compile_options does.
function(_netbake_run cc text options arguments)
  separate_arguments(flags NATIVE_COMMAND "${text}")
  foreach(option IN LISTS options)
    if(option MATCHES "^SHELL:(.*)")
      separate_arguments(option UNIX_COMMAND "${CMAKE_MATCH_1}")
    endif()
    list(APPEND flags ${option})
  endforeach()
  list(FILTER flags EXCLUDE REGEX "^[-/]std[=:]")  # a model for the target "c" is C99, whatever the project is
  _netbake_export(CC "${cc}")
  _netbake_export(CFLAGS "${flags}")
  execute_process(COMMAND "${NETBAKE}" ${arguments} RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "${NETBAKE} failed: ${status}")
  endif()
endfunction()

# netbake splits a variable into words by the rules of the system that it runs on.
function(_netbake_export variable words)
  if(CMAKE_HOST_WIN32)
    string(REPLACE "\"" "\\\"" words "${words}")
    list(TRANSFORM words REPLACE ".+" "\"\\0\"")
  else()
    string(REPLACE "'" "'\"'\"'" words "${words}")
    list(TRANSFORM words REPLACE ".+" "'\\0'")
  endif()
  list(JOIN words " " words)
  set(ENV{${variable}} "${words}")
endfunction()
