// Mutations that keep JSON lines well-formed. Changed bytes seldom do, and then reach no check.
#pragma once

#include <string>

namespace fp8check {

// Drops, repeats or moves a line, changes a value, or adds a field.
std::string mutate_lines(const std::string& text, unsigned seed);

}  // namespace fp8check
