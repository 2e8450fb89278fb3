# Every instruction set must give the same bits, so a * b + c may never become one instruction.
# The loops are vectorised by hand: -O3 would only make them longer to compile.
set(kernel_options -ffp-contract=off -fno-fast-math $<$<NOT:$<CONFIG:Debug>>:-O2>)

function(tercet_configure_kernels target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE ${kernel_options})
  target_include_directories(${target} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON
                                             CXX_VISIBILITY_PRESET hidden)
endfunction()

add_library(tercet_kernels STATIC located.cpp long_double.cpp number.cpp reduction.cpp strided.cpp)
tercet_configure_kernels(tercet_kernels)

# Compiles vectorised.cpp once more, with the compiler flags that follow the name.
function(tercet_add_instruction_set name)
  set(target tercet_kernels_${name})
  string(TOUPPER ${name} upper_name)
  add_library(${target} OBJECT vectorised.cpp)
  tercet_configure_kernels(${target})
  target_compile_options(${target} PRIVATE ${ARGN})
  target_compile_definitions(${target} PRIVATE TERCET_ISA=${name} TERCET_ISA_${upper_name})
  target_compile_definitions(tercet_kernels PRIVATE TERCET_HAS_${upper_name})
  target_sources(tercet_kernels PRIVATE $<TARGET_OBJECTS:${target}>)
endfunction()

tercet_add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  tercet_add_instruction_set(avx2 -mavx2 -mf16c)
  tercet_add_instruction_set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  tercet_add_instruction_set(neon)
endif()
