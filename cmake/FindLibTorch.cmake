# Finds LibTorch without TorchConfig.cmake, which demands a CUDA toolkit whenever torch is a CUDA
# build. Looks in CMAKE_PREFIX_PATH, and then in the torch of FP8CHECK_PYTHON.
#
#   LibTorch::cpu     torch_cpu and c10
#   LibTorch::cuda    adds torch_cuda and NCCL's header; defined only if all of that was found
#   LibTorch_LIBRARY_DIR, LibTorch_CUDA_MISSING (why there is no LibTorch::cuda)

find_program(FP8CHECK_PYTHON python3 DOC "The Python whose torch is used")
set(python_torch "")
if(FP8CHECK_PYTHON)
  execute_process(
    COMMAND ${FP8CHECK_PYTHON} -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE python_torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

# Not cached, so that a change of FP8CHECK_PYTHON takes effect.
find_library(torch_cpu torch_cpu HINTS ${python_torch}/lib NO_CACHE)
include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch REQUIRED_VARS torch_cpu REASON_FAILURE_MESSAGE
  "Set FP8CHECK_PYTHON to a Python that has torch, or add a LibTorch folder to CMAKE_PREFIX_PATH.\
 -DFP8CHECK_BUILD_REFERENCE=OFF builds the harness alone.")
if(NOT LibTorch_FOUND)
  return()
endif()
cmake_path(GET torch_cpu PARENT_PATH LibTorch_LIBRARY_DIR)
cmake_path(GET LibTorch_LIBRARY_DIR PARENT_PATH torch_root)

function(find_torch_library name)
  find_library(found ${name} PATHS ${LibTorch_LIBRARY_DIR} NO_DEFAULT_PATH NO_CACHE)
  set(${name} ${found} PARENT_SCOPE)
endfunction()
find_torch_library(c10)
find_torch_library(c10_cuda)
find_torch_library(torch_cuda)
find_path(torch_include ATen/ATen.h PATHS ${torch_root}/include NO_DEFAULT_PATH NO_CACHE REQUIRED)

find_package(Threads REQUIRED)
add_library(LibTorch::cpu INTERFACE IMPORTED)
target_include_directories(LibTorch::cpu SYSTEM INTERFACE
  ${torch_include} ${torch_include}/torch/csrc/api/include)
target_link_libraries(LibTorch::cpu INTERFACE ${torch_cpu} ${c10} Threads::Threads)

find_package(CUDAToolkit QUIET)
# ProcessGroupNCCL's layout depends on NCCL's version, so the header beside the wheel comes first.
find_path(nccl_include nccl.h NO_CACHE NO_CMAKE_PATH
  HINTS ${torch_root}/../nvidia/nccl/include ${torch_include} ${CUDAToolkit_INCLUDE_DIRS})
if(NOT torch_cuda OR NOT c10_cuda)
  set(LibTorch_CUDA_MISSING "the torch in ${torch_root} is a CPU build")
elseif(NOT CUDAToolkit_FOUND)
  set(LibTorch_CUDA_MISSING "no CUDA toolkit was found (set CUDAToolkit_ROOT)")
elseif(NOT nccl_include)
  set(LibTorch_CUDA_MISSING "nccl.h was not found (add its folder to CMAKE_INCLUDE_PATH)")
else()
  add_library(LibTorch::cuda INTERFACE IMPORTED)
  target_include_directories(LibTorch::cuda SYSTEM INTERFACE ${nccl_include})
  target_compile_definitions(LibTorch::cuda INTERFACE USE_C10D_NCCL USE_DISTRIBUTED)
  target_link_libraries(LibTorch::cuda INTERFACE
    LibTorch::cpu ${torch_cuda} ${c10_cuda} CUDA::cudart)
endif()
