#pragma once

#include "device/cuda.h"

namespace reference {

// From torchrun's variables. Throws unless they describe `ranks` processes.
Rendezvous read_rendezvous(int64_t ranks);

}  // namespace reference
