#pragma once

namespace reference {

// Tunes the host's memory for a process that makes and drops small tensors all the time.
void tune_host_allocation();

}  // namespace reference
