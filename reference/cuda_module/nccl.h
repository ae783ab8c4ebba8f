#pragma once

#include <memory>

#include "comm/transport.h"
#include "device/cuda.h"

namespace reference {

// Joins the other ranks through c10d's store. Collectives run on NCCL's own streams.
std::unique_ptr<Transport> make_nccl_transport(const Rendezvous& rendezvous, const Cuda& cuda,
                                               double delay_ms);

}  // namespace reference
