# Flags of every target. Contraction is off because a fused multiply-add changes FP8 scales' bits.
add_library(fp8check_warnings INTERFACE)
target_compile_options(fp8check_warnings INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wshadow;-Wno-missing-field-initializers;-ffp-contract=off>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${FP8CHECK_WERROR}>>:-Werror>"
  # GCC 12 reports false overlaps inside std::string concatenation (GCC bug 105329).
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>")
