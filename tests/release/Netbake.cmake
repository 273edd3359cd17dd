# netbake_add_model(NAME SPEC [FLAG...]) makes a library NAME to link. The flags are those of `netbake compile`.
find_program(NETBAKE netbake REQUIRED)

function(netbake_add_model name spec)
  get_filename_component(spec "${spec}" ABSOLUTE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.netbake")
  # The archive is first, since it is what the depfile names.
  set(archives "${folder}/lib${name}.a" "${folder}/libnetbake.a")
  set(headers "${folder}/${name}.netbake.h" "${folder}/netbake.h")

  # The compiler and its flags choose the model's target, and build the runtime.
  string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
  set(flags "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${type}}")
  if(CMAKE_C_COMPILER_TARGET AND CMAKE_C_COMPILE_OPTIONS_TARGET)
    string(APPEND flags " ${CMAKE_C_COMPILE_OPTIONS_TARGET}${CMAKE_C_COMPILER_TARGET}")
  endif()
  if(CMAKE_SYSROOT)
    string(APPEND flags " '--sysroot=${CMAKE_SYSROOT}'")
  endif()

  add_custom_command(
    OUTPUT ${archives} ${headers}
    BYPRODUCTS "${folder}/${name}.netbake.json"
    COMMAND "${CMAKE_COMMAND}" -E env "CC='${CMAKE_C_COMPILER}'" "CFLAGS=${flags}" "AR='${CMAKE_AR}'"
            "${NETBAKE}" compile "${spec}" -o "${name}.netbake" --name "${name}" --depfile "${folder}/${name}.d" ${ARGN}
    DEPENDS "${spec}" "${NETBAKE}"
    DEPFILE "${folder}/${name}.d"
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  add_custom_target(${name}_netbake DEPENDS ${archives} ${headers})

  find_package(Threads)
  add_library(${name} INTERFACE)
  add_dependencies(${name} ${name}_netbake)
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE ${archives} m ${CMAKE_THREAD_LIBS_INIT})
endfunction()
